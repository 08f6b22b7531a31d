#include "cli/named_fix.h"

#include "cli/fix_reports.h"
#include "fix/compare.h"
#include "fix/offer.h"
#include "fix/proposal.h"
#include "judge/judge.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <numeric>
#include <set>

namespace ddplint {
namespace {

AnalysedTarget analysed(const LoadedTarget &loaded, Setting setting) {
  if (!loaded.graph)
    return {{.target = loaded.target, .error = loaded.error}};
  return {buildReport(loaded.target, *loaded.graph, setting), loaded.graph, loaded.isCode()};
}

/// For a target in which the fix `name` has no edit. If it is a flag and ddplint builds the
/// wrapper, changing `setting` applies it. Otherwise the target gets an error.
void switchFlagOrFail(const std::string &name, const AnalysedTarget &target, Workspace &workspace,
                      LoadedTarget &loaded, Setting &setting) {
  if (!target.graph)
    return;
  const Subject subject(*target.graph, target.report, target.is_code ? &workspace : nullptr);
  std::set<std::string> others;
  for (const Finding &finding : target.report.findings)
    if (wantsFix(target.report, finding))
      for (const Proposal &proposal : proposeFixes(subject, finding)) {
        if (proposal.setting && proposal.fix.name == name) {
          setting = *proposal.setting;
          return;
        }
        if (proposal.fix.name != name && (proposal.setting || !proposal.ways.empty()))
          others.insert(proposal.fix.name);
      }
  loaded.graph.reset();
  loaded.error = "no fix named `" + name + "` can be applied to it" +
                 (others.empty() ? "" : "; try " + llvm::join(others, ", "));
}

} // namespace

void applyNamedFix(const std::string &name, const std::vector<ConfiguredTarget> &targets,
                   std::vector<LoadedTarget> &loaded, std::vector<Setting> &settings,
                   Workspace &workspace) {
  const auto analyse = [&](const std::vector<Trial> &trials) {
    std::vector<AnalysedTarget> results;
    for (const LoadedTarget &each : loadTrials(targets, trials))
      results.push_back(analysed(each, trials[results.size()].setting));
    return results;
  };
  std::vector<AnalysedTarget> before;
  for (const auto &[each, setting] : llvm::zip(loaded, settings))
    before.push_back(analysed(each, setting));
  std::vector<std::size_t> all(before.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<Pick> picks =
      offerFixes(before, all, {.diff = true, .unsafe = true, .only = name}, workspace, analyse);

  std::vector<Trial> fixed;
  for (const std::size_t index : all) {
    Splices edits;
    for (const Pick &pick : picks)
      if (pick.target == index && merge(edits, pick.splices))
        settings[index] = pick.setting;
    if (edits.empty())
      switchFlagOrFail(name, before[index], workspace, loaded[index], settings[index]);
    else
      fixed.push_back({index, settings[index], workspace.overlay(applySplices(edits))});
  }
  for (std::size_t next = 0; LoadedTarget & each : loadTrials(targets, fixed))
    loaded[fixed[next++].target] = std::move(each);
}

} // namespace ddplint
