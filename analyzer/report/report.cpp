#include "report/report.h"

#include "support/error.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

const char *name(Finding::Severity severity) {
  static constexpr std::array kNames{"error", "warning", "advice"};
  return kNames.at(static_cast<std::size_t>(severity));
}

const char *name(Fix::Applicability applicability) {
  static constexpr std::array kNames{"safe", "unsafe", "display_only"};
  return kNames.at(static_cast<std::size_t>(applicability));
}

bool TargetReport::appliesToJob(const Finding &finding) const {
  return llvm::is_contained(finding.settings, setting);
}

bool TargetReport::hasProblem() const {
  return llvm::any_of(findings, [&](const Finding &finding) {
    return appliesToJob(finding) && finding.severity != Severity::advice;
  });
}

bool TargetReport::isUndecided() const {
  return !error.empty() || ownVerdict().result == Result::unknown ||
         (!ownVerdict().limits.empty() && !hasProblem());
}

int exitCode(const std::vector<TargetReport> &reports) {
  int code = 0;
  for (const TargetReport &report : reports) {
    if (report.isUndecided())
      return kCouldNotTell;
    if (report.hasProblem())
      code = 1;
  }
  return code;
}

} // namespace ddplint
