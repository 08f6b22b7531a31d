#include "cli/fix_reports.h"

#include "cli/python_command.h"
#include "report/text.h"
#include "support/error.h"

#include <iostream>

namespace ddplint {
namespace {

AnalysedTarget combine(LoadedTarget loaded, TargetReport report) {
  const bool is_code = loaded.isCode();
  return {std::move(report), std::move(loaded.graph), is_code};
}

} // namespace

std::vector<LoadedTarget> loadTrials(const std::vector<ConfiguredTarget> &targets,
                                     const std::vector<Trial> &trials) {
  std::vector<ConfiguredTarget> tried;
  std::vector<std::string> overlays;
  for (const Trial &trial : trials) {
    tried.push_back(targets[trial.target]);
    overlays.push_back(trial.overlay);
  }
  return loadConfigured(tried, {.overlays = overlays});
}

std::string fixReports(std::vector<LoadedTarget> loaded, std::vector<TargetReport> &reports,
                       const Project &project, const FixOptions &options, const Judge &judge) {
  const auto analyse = [&](const std::vector<Trial> &trials) {
    std::vector<AnalysedTarget> results;
    for (LoadedTarget &each : loadTrials(project.targets, trials)) {
      const Trial &trial = trials[results.size()];
      TargetReport report = judge(each, project.targets[trial.target].selection, trial.setting);
      results.push_back(combine(std::move(each), std::move(report)));
    }
    return results;
  };
  std::vector<AnalysedTarget> targets;
  targets.reserve(loaded.size());
  for (std::size_t index = 0; index < loaded.size(); ++index)
    targets.push_back(combine(std::move(loaded[index]), std::move(reports[index])));
  std::string patch = fixTargets(
      targets, options, pythonCommand(project.targets.front().options.python, "ddplint.syntax"),
      analyse, std::cerr);
  for (std::size_t index = 0; index < targets.size(); ++index)
    reports[index] = std::move(targets[index].report);
  return patch;
}

int printPatch(const std::string &patch, const std::vector<TargetReport> &reports) {
  std::cout << patch;
  // The patch takes the report's place, and giving up must not read as "nothing to fix".
  bool gave_up = false;
  for (const TargetReport &report : reports)
    if (const int code = exitCode({report}); code == kCouldNotTell) {
      gave_up = true;
      std::cerr << "error: " << printable(report.target) << ": "
                << (report.error.empty() ? "the analysis gave up; check without --diff says why"
                                         : report.error)
                << '\n';
    } else if (code != 0) {
      std::cerr << printable(report.target) << " has findings that the patch does not fix\n";
    }
  return gave_up ? kCouldNotTell : patch.empty() ? 0 : 1;
}

} // namespace ddplint
