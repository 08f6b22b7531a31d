#include "report/report.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

const char *name(Finding::Severity severity) {
  return severity == Finding::Severity::error ? "error" : "warning";
}

const char *name(Fix::Applicability applicability) {
  static constexpr std::array kNames{"safe", "unsafe", "display_only"};
  return kNames.at(static_cast<std::size_t>(applicability));
}

bool TargetReport::appliesToJob(const Finding &finding) const {
  return llvm::is_contained(finding.settings, setting);
}

int exitCode(const std::vector<TargetReport> &reports) {
  int code = 0;
  for (const TargetReport &report : reports) {
    if (!report.error.empty() ||
        report.verdicts.at(static_cast<std::size_t>(report.setting)).result == Result::unknown)
      return 2;
    if (llvm::any_of(report.findings, [&](const Finding &x) { return report.appliesToJob(x); }))
      code = 1;
  }
  return code;
}

} // namespace ddplint
