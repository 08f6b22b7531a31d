#include "config/baseline.h"

#include "report/text.h"
#include "support/error.h"
#include "support/files.h"
#include "support/target.h"

#include <llvm/ADT/StringRef.h>
#include <nlohmann/json.hpp>

namespace ddplint {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
constexpr int kBaselineVersion = 1;

} // namespace

Baseline::Baseline(const fs::path &file) : file_(fs::absolute(file).lexically_normal()) {
  if (std::error_code error; !fs::exists(file_, error))
    return;
  try {
    // Not ordered_json: it copies an object as it grows, which a deep one would not survive.
    const auto json = nlohmann::json::parse(readFile(file_));
    if (const auto version = json.at("version").get<double>(); version != kBaselineVersion)
      throw InputError(file_.string() +
                       (version > kBaselineVersion
                            ? " is the baseline of a newer ddplint; upgrade this one"
                            : " is no baseline: it has an unknown version"));
    for (const auto &entry : json.at("findings").get_ref<const nlohmann::json::array_t &>())
      entries_.insert({entry.at("target"), entry.at("rule"), entry.value("code", ""),
                       entry.value("parameters", std::set<std::string>())});
  } catch (const Json::exception &error) {
    throw InputError(file_.string() + " is no baseline: " +
                     printable(llvm::StringRef(error.what()).split("] ").second));
  }
}

std::string Baseline::portableName(const std::string &target) const {
  return normalTarget(target, fs::current_path(), [&](const fs::path &file) {
    return file.lexically_normal().lexically_relative(file_.parent_path()).string();
  });
}

Baseline::Entry Baseline::entryFor(const TargetReport &report, const Finding &finding) const {
  Entry entry{portableName(report.target), finding.rule};
  for (const ReportedParameter &parameter : finding.parameters)
    entry.parameters.insert(parameter.name);
  if (entry.parameters.empty())
    entry.code = llvm::StringRef(finding.location.place.text).trim();
  return entry;
}

bool Baseline::covers(const TargetReport &report, const Finding &finding) const {
  const Entry wanted = entryFor(report, finding);
  return std::ranges::any_of(entries_, [&](const Entry &entry) {
    return entry.target == wanted.target && entry.rule == wanted.rule &&
           entry.code == wanted.code && std::ranges::includes(entry.parameters, wanted.parameters);
  });
}

std::size_t Baseline::record(const std::vector<TargetReport> &reports) {
  for (const TargetReport &report : reports)
    std::erase_if(entries_, [name = portableName(report.target)](const Entry &entry) {
      return entry.target == name;
    });
  const std::size_t others = entries_.size();
  for (const TargetReport &report : reports)
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding))
        entries_.insert(entryFor(report, finding));

  Json findings = Json::array();
  for (const Entry &entry : entries_) {
    Json &json = findings.emplace_back(Json{{"target", entry.target}, {"rule", entry.rule}});
    if (entry.parameters.empty())
      json["code"] = entry.code;
    else
      json["parameters"] = entry.parameters;
  }
  const Json json{{"version", kBaselineVersion}, {"findings", findings}};
  writeFile(file_, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  return entries_.size() - others;
}

} // namespace ddplint
