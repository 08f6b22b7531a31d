#include "config/selection.h"

#include "rules/rule.h"
#include "support/error.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <fnmatch.h>

namespace ddplint {

std::string nearestName(std::string_view name, const std::vector<std::string> &candidates) {
  return *std::ranges::min_element(
      candidates, {}, [&](llvm::StringRef candidate) { return candidate.edit_distance(name); });
}

std::string whyNoRule(std::string_view rule) {
  std::vector<std::string> names{kStaleIgnore, "unexplained-failure"};
  for (const Rule &each : allRules())
    names.emplace_back(each.name);
  const std::string nearest = nearestName(rule, names);
  return nearest == rule
             ? ""
             : "there is no rule `" + std::string(rule) + "`; the nearest is `" + nearest + "`";
}

Selector parseSelector(std::string_view text) {
  const auto [rule, pattern] = llvm::StringRef(text).split(':');
  if (const std::string why = whyNoRule(rule); rule != "*" && !why.empty())
    throw InputError(why);
  if (text.ends_with(':'))
    throw InputError("`" + std::string(text) + "` lacks a parameter pattern after its colon");
  return {rule.str(), pattern.str()};
}

bool Selection::keeps(const Finding &finding) const {
  const auto matches = [&](const std::vector<Selector> &selectors, const std::string *parameter) {
    return llvm::any_of(selectors, [&](const Selector &selector) {
      if (selector.rule != "*" && selector.rule != finding.rule)
        return false;
      // A name such as `heads[0].weight` matches itself, although its brackets read as a set.
      return selector.pattern.empty() ||
             (parameter != nullptr &&
              (selector.pattern == *parameter ||
               fnmatch(selector.pattern.c_str(), parameter->c_str(), 0) == 0));
    });
  };
  const auto wanted = [&](const std::string *parameter) {
    return (select.empty() || matches(select, parameter)) && !matches(ignore, parameter);
  };
  if (finding.parameters.empty())
    return wanted(nullptr);
  return llvm::any_of(finding.parameters, [&](const auto &each) { return wanted(&each.name); });
}

void ignoreFindings(TargetReport &report, llvm::function_ref<bool(const Finding &)> silenced) {
  std::vector<Finding> kept;
  for (Finding &finding : report.findings)
    (silenced(finding) ? report.ignored : kept).push_back(std::move(finding));
  report.findings = std::move(kept);
}

} // namespace ddplint
