#include "report/columns.h"
#include "report/formats.h"
#include "report/text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <map>
#include <ostream>

namespace ddplint {
namespace {

using Json = nlohmann::ordered_json;

/// SARIF reads braces as placeholders and `[text](target)` as a link.
Json message(llvm::StringRef text) {
  const bool has_link = text.contains("](");
  std::string escaped;
  for (const char c : text) {
    if (c == '{' || c == '}')
      escaped += c;
    else if (has_link && (c == '[' || c == ']' || c == '\\'))
      escaped += '\\';
    escaped += c;
  }
  return {{"text", escaped}};
}

Json artifact(const std::string &file) {
  const std::string path = repositoryPath(file);
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const char c : path)
    uri += llvm::isAlnum(c) || llvm::StringRef("/-._~").contains(c)
               ? std::string(1, c)
               : "%" + llvm::toHex(llvm::StringRef(&c, 1));
  if (path.starts_with('/'))
    return {{"uri", uri}};
  return {{"uri", uri}, {"uriBaseId", "%SRCROOT%"}};
}

Json location(const Place &place) {
  const int line = std::max(place.line, 1);
  const std::size_t begin = characterColumn(place.text, place.column);
  const std::size_t end =
      characterColumn(place.text, place.end_column > 0 ? place.end_column
                                                       : static_cast<int>(place.text.size()) + 1);
  const Json region{{"startLine", line},
                    {"startColumn", begin},
                    {"endLine", line},
                    {"endColumn", std::max(begin, end)}};
  return {{"physicalLocation", {{"artifactLocation", artifact(place.file)}, {"region", region}}}};
}

std::string lineOf(const std::string &file, int number) {
  std::ifstream in(file);
  std::string line;
  while (number > 0 && std::getline(in, line))
    --number;
  return number == 0 ? line : "";
}

Json sarifFix(const Fix &fix) {
  std::map<std::string, Json> replacements;
  for (const Edit &edit : fix.edits) {
    Json replacement{
        {"deletedRegion",
         {{"startLine", edit.line},
          {"startColumn", characterColumn(lineOf(edit.file, edit.line), edit.column)},
          {"endLine", edit.end_line},
          {"endColumn", characterColumn(lineOf(edit.file, edit.end_line), edit.end_column)}}}};
    if (!edit.replacement.empty())
      replacement["insertedContent"]["text"] = edit.replacement;
    replacements[edit.file].push_back(replacement);
  }
  Json json{
      {"description", message(describeFix(fix) + (fix.effect.empty() ? "" : ": " + fix.effect))}};
  for (const auto &[file, list] : replacements)
    json["artifactChanges"].push_back(
        {{"artifactLocation", artifact(file)}, {"replacements", list}});
  return json;
}

Json ruleJson(const Finding &finding, llvm::StringRef page) {
  const llvm::StringRef body = page.split("\n\n").second;
  const std::string summary = body.empty() ? finding.rule : body.split('\n').first.str();
  const std::string help = !body.empty()          ? body.str()
                           : finding.help.empty() ? summary
                                                  : finding.help;
  return {{"id", finding.rule},
          {"shortDescription", message(summary)},
          {"fullDescription", message(summary)},
          {"help", {{"text", help}, {"markdown", help}}}};
}

class Results {
public:
  void add(const TargetReport &report, const Finding &finding) {
    const Place place = ownPlace(report, finding);
    // Without the line's number, so that an alert survives edits above it.
    const std::string hash =
        llvm::utohexstr(llvm::xxHash64(finding.rule + repositoryPath(place.file) +
                                       llvm::StringRef(place.text).trim().str()),
                        true);
    Json result{{"ruleId", finding.rule},
                {"level", finding.severity == Severity::advice ? "note" : name(finding.severity)},
                {"message", message(describeFinding(report, finding))},
                {"locations", Json::array({location(place)})},
                {"partialFingerprints",
                 {{"primaryLocationLineHash", hash + ":" + std::to_string(++seen_[hash])}}}};
    const auto relate = [&](const Note &note) {
      if (note.place.file.empty() || note.message.empty() || note.place.sameLine(place))
        return;
      Json related = location(note.place);
      related["id"] = result["relatedLocations"].size() + 1;
      related["message"] = message(note.message);
      result["relatedLocations"].push_back(related);
    };
    relate(finding.location);
    std::ranges::for_each(finding.notes, relate);
    for (const Fix &fix : finding.fixes)
      if (!fix.edits.empty()) // SARIF has no fix without a change; the message names the others.
        result["fixes"].push_back(sarifFix(fix));
    json.push_back(std::move(result));
  }

  Json json = Json::array();

private:
  std::map<std::string, int> seen_;
};

} // namespace

void writeSarif(std::ostream &out, const std::vector<TargetReport> &reports,
                const SarifTool &tool) {
  Results results;
  std::map<std::string, Json> rules;
  Json notifications = Json::array();
  for (const TargetReport &report : reports) {
    if (const std::string why = whyUndecided(report); !why.empty())
      notifications.push_back(
          {{"level", "error"}, {"message", message("cannot check " + report.target + ": " + why)}});
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding)) {
        rules.try_emplace(finding.rule, ruleJson(finding, tool.page(finding.rule)));
        results.add(report, finding);
      }
  }
  Json driver{{"name", "ddplint"}, {"version", tool.version}, {"rules", Json::array()}};
  for (const auto &[id, rule] : rules)
    driver["rules"].push_back(rule);
  const Json invocation{{"executionSuccessful", notifications.empty()},
                        {"toolExecutionNotifications", notifications}};
  const Json run{{"tool", {{"driver", driver}}},
                 {"invocations", Json::array({invocation})},
                 {"columnKind", "unicodeCodePoints"},
                 {"results", results.json}};
  const Json log{{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                 {"version", "2.1.0"},
                 {"runs", Json::array({run})}};
  out << log.dump(1, ' ', false, Json::error_handler_t::replace) << '\n';
}

} // namespace ddplint
