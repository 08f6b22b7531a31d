#include "cli/silencing.h"

#include "config/comments.h"
#include "support/target.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

bool isComplete(const TargetReport &report) {
  return report.error.empty() && llvm::all_of(report.verdicts, [](const ReportedVerdict &verdict) {
           return verdict.limits.empty();
         });
}

} // namespace

void silenceFindings(TargetReport &report, const Selection &selection,
                     const std::optional<Baseline> &baseline, const std::string &overlay) {
  IgnoreComments comments(overlay);
  ignoreFindings(report, [&](const Finding &finding) {
    return comments.silence(finding) || !selection.keeps(finding) ||
           (baseline && baseline->covers(report, finding));
  });
}

void addStaleComments(const Project &project, const std::vector<std::vector<std::string>> &sources,
                      const std::optional<Baseline> &baseline, std::vector<TargetReport> &reports) {
  IgnoreComments comments;
  for (const TargetReport &report : reports)
    for (const std::vector<Finding> *findings : {&report.findings, &report.ignored})
      for (const Finding &finding : *findings)
        comments.silence(finding);

  // A comment in a shared file may serve a target that this run left out or could not finish.
  const bool complete = llvm::all_of(reports, isComplete);
  for (std::size_t index = 0; index < reports.size(); ++index) {
    TargetReport &report = reports[index];
    if (!report.error.empty())
      continue;
    std::vector<Finding> stale =
        comments.takeStale(fileOfTarget(report.target),
                           complete && (project.is_whole || report.target.ends_with(".py")));
    for (const std::string &file : sources[index])
      llvm::append_range(stale, comments.takeStale(file, complete && project.is_whole));
    const auto others =
        llvm::find_if(report.findings, [&](const Finding &x) { return !report.appliesToJob(x); });
    report.findings.insert(others, stale.begin(), stale.end());
    silenceFindings(report, project.targets[index].selection, baseline);
  }
}

} // namespace ddplint
