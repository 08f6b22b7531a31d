#include "explain/write_explanation.h"

#include "report/formats.h"
#include "report/json.h"
#include "report/text.h"

#include <nlohmann/json.hpp>

#include <iomanip>

namespace ddplint::explain {
namespace {

using Json = nlohmann::ordered_json;
constexpr int kSchemaVersion = 1;

void writeParameters(std::ostream &out, const std::vector<LoggedParameter> &parameters) {
  std::size_t longest = 0;
  for (const LoggedParameter &parameter : parameters)
    longest = std::max(longest, parameter.name.size());
  for (const LoggedParameter &parameter : parameters)
    out << std::right << std::setw(7) << parameter.index << "  " << std::left
        << std::setw(static_cast<int>(longest)) << printable(parameter.name) << "  "
        << (parameter.rule.empty() ? "no cause found" : parameter.rule) << '\n';
  if (!parameters.empty())
    out << '\n';
}

void writeFit(std::ostream &out, const Fit &fit, bool colour) {
  static constexpr std::array kHeadings{"this log fits ", "this log is not fully explained by ",
                                        "this log does not fit "};
  out << '\n'
      << kHeadings.at(static_cast<std::size_t>(fit.outcome)) << printable(fit.report.target)
      << '\n';
  for (const std::string &note : fit.notes)
    out << " note: " << printable(note) << '\n';
  if (fit.outcome == Fit::Outcome::contradicted)
    out << " help: give the target the failed job's model, frozen layers, inputs and loss; until "
           "then "
           "its names and causes may be wrong\n";
  out << '\n';
  writeParameters(out, fit.parameters);
  writeFull(out, {fit.report}, colour);
}

Json fitJson(const Fit &fit) {
  Json parameters = Json::array();
  for (const LoggedParameter &parameter : fit.parameters)
    parameters.push_back({{"index", parameter.index},
                          {"name", parameter.name},
                          {"rule", parameter.rule.empty() ? Json() : Json(parameter.rule)}});
  return {{"outcome", name(fit.outcome)},
          {"notes", fit.notes},
          {"parameters", parameters},
          {"check", reportJson({fit.report})}};
}

} // namespace

void writeText(std::ostream &out, const Explanation &explanation, bool colour) {
  const auto &[facts, diagnosis, fit] = explanation;
  const Sighting &evidence = diagnosis.evidence;
  out << (colour ? "\x1b[1;31m" : "") << name(diagnosis.symptom) << (colour ? "\x1b[0m" : "")
      << ": " << printable(diagnosis.message) << "\n  --> " << printable(evidence.place.file)
      << (evidence.place.line > 0 ? ":" + std::to_string(evidence.place.line) : "") << "\n    | "
      << printable(evidence.quote) << '\n';
  for (const std::string &note : diagnosis.notes)
    out << " note: " << printable(note) << '\n';
  for (const std::string &note : describeSkipped(facts))
    out << " note: " << printable(note) << '\n';
  // The target's findings bring advice that is made for it.
  if (!fit || fit->outcome != Fit::Outcome::explained)
    for (const std::string &help : diagnosis.help)
      out << " help: " << help << '\n';
  if (fit)
    writeFit(out, *fit, colour);
  else if (bearsOnTarget(diagnosis.symptom))
    out << " next: add the job's model, as in `ddplint explain LOG job.py`, to get "
        << (isStall(diagnosis.symptom) ? "the collective at fault" : "names, lines and fixes")
        << '\n';
}

void writeJson(std::ostream &out, const Explanation &explanation) {
  const Diagnosis &diagnosis = explanation.diagnosis;
  const Sighting &evidence = diagnosis.evidence;
  Json missing = Json::array();
  for (const auto &[rank, list] : explanation.facts.missing)
    missing.push_back({{"rank", rank},
                       {"indices", list.indices},
                       {"names", list.names},
                       {"cut_short", list.cut_short}});
  Json skipped = Json::array();
  for (const auto &[file, reason] : explanation.facts.skipped_files)
    skipped.push_back(file);
  Json json{
      {"schema_version", kSchemaVersion},
      {"failure", name(diagnosis.symptom)},
      {"message", diagnosis.message},
      {"evidence",
       {{"file", evidence.place.file}, {"line", evidence.place.line}, {"quote", evidence.quote}}},
      {"suspect_ranks", diagnosis.suspects},
      {"notes", diagnosis.notes},
      {"help", diagnosis.help},
      {"missing_gradients", missing},
      {"skipped_files", skipped}};
  if (explanation.fit)
    json["fit"] = fitJson(*explanation.fit);
  printJson(out, json);
}

} // namespace ddplint::explain
