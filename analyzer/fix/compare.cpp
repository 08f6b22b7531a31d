#include "fix/compare.h"

#include "fix/subject.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// The report's findings as pairs of rule and parameter. The parameter is empty if there is none.
std::multiset<std::pair<std::string, std::string>> complaints(const TargetReport &report,
                                                              bool errors_only) {
  std::multiset<std::pair<std::string, std::string>> found;
  for (const Finding &finding : report.findings) {
    if (!wantsFix(report, finding) || (errors_only && finding.severity != Finding::Severity::error))
      continue;
    if (finding.parameters.empty())
      found.emplace(finding.rule, "");
    for (const ReportedParameter &parameter : finding.parameters)
      found.emplace(finding.rule, parameter.name);
  }
  return found;
}

std::map<std::string, Gradient> gradients(const TargetReport &report) {
  std::map<std::string, Gradient> found;
  for (const ReportedParameter &parameter : report.parameters)
    found[parameter.name] = parameter.gradient;
  return found;
}

} // namespace

bool doesNoHarm(const TargetReport &before, const TargetReport &after) {
  if (!after.error.empty() || after.ownVerdict().limits.size() > before.ownVerdict().limits.size())
    return false;
  const auto known = complaints(before, true);
  auto had = gradients(before);
  for (const auto &[rule, name] : complaints(after, true)) {
    const bool was_absent = had.contains(name) && had[name] != Gradient::always;
    if (!known.contains({rule, name}) && !(harmOf(rule) == Harm::absence && was_absent))
      return false;
  }
  auto has = gradients(after);
  return llvm::all_of(had, [&](const auto &entry) {
    const auto &[name, gradient] = entry;
    // A parameter may stop training if it is not known to have trained, or the job freezes it.
    const auto excuses = [&](const auto &complaint) {
      return complaint.second == entry.first &&
             (entry.second == Gradient::unknown ||
              remedyOf(complaint.first) == Remedy::freeze_earlier);
    };
    if (gradient == Gradient::never || llvm::any_of(known, excuses))
      return true;
    return has.contains(name) && has[name] != Gradient::never;
  });
}

bool cures(const Finding &finding, const TargetReport &before, const TargetReport &after) {
  if (!doesNoHarm(before, after) || after.ownVerdict().result == Result::unknown)
    return false;
  const auto left = complaints(after, false);
  if (finding.parameters.empty())
    return left.count({finding.rule, ""}) < complaints(before, false).count({finding.rule, ""});
  Names troubled;
  for (const auto &[rule, name] : complaints(after, true))
    troubled.insert(name);
  const Names names = parametersOf(finding);
  return llvm::none_of(names,
                       [&](const auto &name) {
                         return left.contains({finding.rule, name});
                       }) &&
         !llvm::all_of(names, [&](const auto &name) { return troubled.contains(name); });
}

} // namespace ddplint
