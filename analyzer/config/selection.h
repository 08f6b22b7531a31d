// `select` and `ignore`: which findings are shown. Nothing here touches a verdict.
#pragma once

#include "report/report.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace ddplint {

/// The rule of findings about `# ddplint: ignore` comments themselves.
inline constexpr const char *kStaleIgnore = "stale-ignore";

/// Written `RULE` or `RULE:PATTERN`. The rule `*` is any, and the pattern is a shell's.
struct Selector {
  std::string rule;
  std::string pattern; ///< Over parameter names; empty for every finding of the rule.
};

/// Throws InputError with the nearest valid name.
Selector parseSelector(std::string_view text);

/// Empty if `rule` exists; else a message with the nearest valid name.
std::string whyNoRule(std::string_view rule);

/// The candidate with the least edit distance.
std::string nearestName(std::string_view name, const std::vector<std::string> &candidates);

struct Selection {
  std::vector<Selector> select; ///< Everything if empty.
  std::vector<Selector> ignore;

  /// A finding stays while one of its parameters is selected and not ignored.
  bool keeps(const Finding &finding) const;
};

/// Moves the findings that `silenced` accepts to the report's ignored ones.
void ignoreFindings(TargetReport &report, llvm::function_ref<bool(const Finding &)> silenced);

} // namespace ddplint
