#include "cli/explain_command.h"

#include "cli/check_command.h"
#include "explain/read_log.h"
#include "explain/write_explanation.h"
#include "judge/judge.h"
#include "support/error.h"

#include <iostream>

namespace ddplint {
namespace {

/// Nothing is silenced here: the log shows that an accepted finding did end the job.
explain::Fit fitTarget(const explain::Explanation &explanation, const ProjectOptions &options) {
  const ConfiguredTarget target = openProject(options).targets.front();
  const LoadedTarget loaded = std::move(loadTargets({target.target}, target.options).front());
  if (!loaded.graph)
    throw InputError(loaded.error);
  const Setting setting = target.options.setting();
  const bool setting_given =
      setting != Setting::plain || loaded.graph->front_end == Graph::FrontEnd::script;
  return explain::fitLog(explanation.facts, explanation.diagnosis,
                         buildReport(target.target, *loaded.graph, setting), setting_given);
}

} // namespace

int runExplain(const ExplainOptions &options) {
  explain::Explanation explanation{explain::readLog(options.log)};
  const std::optional<explain::Diagnosis> diagnosis = explain::diagnose(explanation.facts);
  if (!diagnosis)
    throw InputError(explain::whyNothingToExplain(explanation.facts));
  explanation.diagnosis = *diagnosis;

  std::string target_error;
  const bool has_target = !options.project.targets.empty();
  if (has_target && !explain::bearsOnTarget(diagnosis->symptom)) {
    explanation.diagnosis.notes.emplace_back(
        "the target was not analysed, since ddplint does not predict this kind of failure");
  } else if (has_target) {
    try {
      explanation.fit = fitTarget(explanation, options.project);
    } catch (const InputError &error) {
      target_error = "cannot check " + options.project.targets.front() + ": " + error.what();
    }
  }

  // What the log shows is printed even if the target failed: standard input cannot be read again.
  if (options.output_format == "json")
    explain::writeJson(std::cout, explanation);
  else
    explain::writeText(std::cout, explanation, wantsColour());
  if (!target_error.empty())
    throw InputError(target_error);
  return explanation.fit && explanation.fit->outcome != explain::Fit::Outcome::explained ? 1 : 0;
}

} // namespace ddplint
