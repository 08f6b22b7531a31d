#include "report/formats.h"
#include "report/json.h"

#include <nlohmann/json.hpp>

#include <ostream>

namespace ddplint {
namespace {

using Json = nlohmann::ordered_json;
constexpr int kSchemaVersion = 1;

template <class Range, class Convert> Json list(const Range &items, Convert convert) {
  Json array = Json::array();
  for (const auto &item : items)
    array.push_back(convert(item));
  return array;
}

Json placeJson(const Place &place) {
  if (place.file.empty())
    return {{"file", nullptr}, {"line", nullptr}};
  Json json{{"file", place.file}, {"line", place.line}};
  if (place.column > 0)
    json["column"] = place.column;
  if (place.end_column > 0)
    json["end_column"] = place.end_column;
  return json;
}

Json witnessJson(const WitnessStep &step) {
  const auto choice = [](const WitnessStep::Decision &decision) {
    Json json = placeJson(decision.place);
    json["source"] = name(decision.source);
    json["evidence"] = name(decision.evidence);
    json["outcome"] = decision.outcome;
    return json;
  };
  return {{"step", step.step}, {"rank", step.rank}, {"choices", list(step.choices, choice)}};
}

Json verdictJson(const ReportedVerdict &verdict) {
  Json json{{"result", name(verdict.result)},
            {"failures", list(verdict.failures, [](Failure::Kind kind) { return name(kind); })}};
  if (!verdict.failures.empty()) {
    json["step"] = verdict.step;
    if (verdict.epoch >= 0)
      json["epoch"] = verdict.epoch;
    json["witness"] = list(verdict.witness, witnessJson);
  }
  json["limits"] = list(verdict.limits, noteJson);
  return json;
}

Json editJson(const Edit &edit) {
  return {{"file", edit.file},
          {"line", edit.line},
          {"column", edit.column},
          {"end_line", edit.end_line},
          {"end_column", edit.end_column},
          {"replacement", edit.replacement}};
}

Json fixJson(const Fix &fix) {
  return {{"name", fix.name},
          {"title", fix.title},
          {"applicability", name(fix.applicability)},
          {"effect", fix.effect},
          {"snippet", fix.snippet},
          {"checked", fix.checked},
          {"leaves_untrained", fix.leaves_untrained},
          {"edits", list(fix.edits, editJson)}};
}

Json findingJson(const Finding &finding) {
  return {{"rule", finding.rule},
          {"severity", name(finding.severity)},
          {"settings", list(finding.settings, [](Setting setting) { return name(setting); })},
          {"message", finding.message},
          {"parameters", list(finding.parameters, [](const auto &each) { return each.name; })},
          {"location", finding.location.place.file.empty() ? Json() : noteJson(finding.location)},
          {"notes", list(finding.notes, noteJson)},
          {"help", finding.help},
          {"fixes", list(finding.fixes, fixJson)}};
}

Json targetJson(const TargetReport &report) {
  Json json{{"target", report.target}};
  if (!report.error.empty()) {
    json["error"] = report.error;
    return json;
  }
  json["setting"] = name(report.setting);
  if (report.strategy != Strategy::ddp)
    json["strategy"] = name(report.strategy);
  for (const ReportedVerdict &verdict : report.verdicts)
    json["verdicts"][name(verdict.setting)] = verdictJson(verdict);
  json["parameters"] = list(report.parameters, [](const ReportedParameter &each) {
    return Json{{"name", each.name}, {"index", each.index}, {"gradient", name(each.gradient)}};
  });
  json["findings"] = list(report.findings, findingJson);
  json["ignored"] = list(report.ignored, findingJson);
  json["caveats"] = list(report.caveats, noteJson);
  json["coverage"] = {{"every_path", report.every_path},
                      {"steps_run", report.steps_run},
                      {"executions", report.executions},
                      {"last_step", report.last_step}};
  if (const auto &coverage = report.coverage)
    json["coverage"].update({{"ranks", report.world.size},
                             {"ranks_run", report.world.ranks},
                             {"ended", coverage->ended},
                             {"epochs", coverage->epochs},
                             {"launch", coverage->launch},
                             {"launches", coverage->launches}});
  return json;
}

} // namespace

Json noteJson(const Note &note) {
  Json json = placeJson(note.place);
  json["message"] = note.message;
  return json;
}

Json reportJson(const std::vector<TargetReport> &reports) {
  return {{"schema_version", kSchemaVersion}, {"targets", list(reports, targetJson)}};
}

void printJson(std::ostream &out, const Json &json) {
  out << json.dump(1, ' ', false, Json::error_handler_t::replace) << '\n';
}

void writeJson(std::ostream &out, const std::vector<TargetReport> &reports) {
  printJson(out, reportJson(reports));
}

} // namespace ddplint
