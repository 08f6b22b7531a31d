#include "fix/offer.h"

#include "fix/compare.h"
#include "fix/proposal.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// Trying a way runs the job once more, so a proposal is dropped after this many have failed.
constexpr std::size_t kMaxWays = 7;

struct Candidate {
  Proposal proposal;
  std::size_t way = 0; ///< The one that passed, or the next to try.
  std::shared_ptr<const AnalysedTarget> passed;

  bool open() const { return !passed && way < std::min(proposal.ways.size(), kMaxWays); }
  bool isSafe() const { return passed && way == 0 && proposal.first_way_is_safe; }
};

/// One finding, with the fixes that are being tried for it.
struct Case {
  std::size_t target;
  Finding *finding;
  std::vector<Candidate> candidates;
};

/// The fix to apply: the first that passed its trial. If that one is unsafe and unsafe fixes were
/// not asked for, there is none, since a later fix would be a worse answer to the finding.
const Candidate *pickOf(const Case &each, const FixOptions &options) {
  if (!options.apply && !options.diff)
    return nullptr;
  for (const Candidate &candidate : each.candidates)
    if (candidate.passed)
      return options.unsafe || candidate.isSafe() ? &candidate : nullptr;
  return nullptr;
}

class Checker {
public:
  Checker(const std::vector<AnalysedTarget> &targets, Workspace &workspace, const Analyser &analyse)
      : targets_(targets), workspace_(workspace), analyse_(analyse) {}

  /// Tries the next way of the open candidates, all in one batch. Returns whether there were any.
  bool tryNextWays(std::vector<Case> &cases, const FixOptions &options) {
    std::vector<std::tuple<const Case *, Candidate *, Key>> wave;
    for (Case &each : cases) {
      if (pickOf(each, options) != nullptr)
        continue;
      for (Candidate &candidate : each.candidates) {
        if (!candidate.open())
          continue;
        const Proposal &proposal = candidate.proposal;
        wave.emplace_back(&each, &candidate,
                          Key{each.target,
                              proposal.setting.value_or(targets_[each.target].report.setting),
                              applySplices(proposal.ways[candidate.way])});
        if (options.apply || options.diff)
          break;
      }
    }

    std::vector<Trial> trials;
    std::vector<Result *> results;
    for (const auto &[each, candidate, key] : wave)
      if (const auto [entry, added] = results_.try_emplace(key); added) {
        const auto &[target, setting, texts] = key;
        trials.push_back({target, setting, workspace_.overlay(texts)});
        results.push_back(&entry->second);
      }
    if (!trials.empty())
      for (std::size_t index = 0; AnalysedTarget & analysed : analyse_(trials))
        *results[index++] = std::make_shared<const AnalysedTarget>(std::move(analysed));

    for (const auto &[each, candidate, key] : wave)
      if (cures(*each->finding, targets_[each->target].report, results_[key]->report))
        candidate->passed = results_[key];
      else
        ++candidate->way;
    return !wave.empty();
  }

private:
  using Key = std::tuple<std::size_t, Setting, Texts>;
  using Result = std::shared_ptr<const AnalysedTarget>;

  const std::vector<AnalysedTarget> &targets_;
  Workspace &workspace_;
  const Analyser &analyse_;
  std::map<Key, Result> results_; ///< Several findings may share one fix.
};

Fix fixOf(const Candidate &candidate) {
  Fix fix = candidate.proposal.fix;
  if (!candidate.passed) {
    fix.applicability = Fix::Applicability::display_only;
    return fix;
  }
  const Splices &way = candidate.proposal.ways[candidate.way];
  if (candidate.isSafe())
    fix.applicability = Fix::Applicability::safe;
  else if (!candidate.proposal.doubt.empty())
    fix.effect += "; unsafe, since " + candidate.proposal.doubt;
  fix.checked = true;
  fix.edits = toEdits(way);
  fix.snippet = changedLines(way);
  return fix;
}

std::vector<Fix> fixesOf(const Case &each) {
  std::vector<Fix> fixes;
  for (const Candidate &candidate : each.candidates)
    if (candidate.passed || candidate.proposal.ways.empty())
      fixes.push_back(fixOf(candidate));
  if (fixes.empty() && !each.finding->help.empty())
    fixes.push_back({.name = "by-hand", .title = each.finding->help});
  return fixes;
}

} // namespace

std::vector<Pick> offerFixes(std::vector<AnalysedTarget> &targets,
                             const std::vector<std::size_t> &indices, const FixOptions &options,
                             Workspace &workspace, const Analyser &analyse) {
  std::vector<Case> cases;
  for (const std::size_t index : indices) {
    auto &[report, graph, is_code] = targets[index];
    if (!graph)
      continue;
    const Subject subject(*graph, report, is_code ? &workspace : nullptr);
    for (Finding &finding : report.findings)
      if (wantsFix(report, finding)) {
        cases.push_back({index, &finding});
        for (Proposal &proposal : proposeFixes(subject, finding))
          if (options.only.empty() || proposal.fix.name == options.only)
            cases.back().candidates.push_back({std::move(proposal)});
      }
  }
  for (Checker checker(targets, workspace, analyse); checker.tryNextWays(cases, options);) {
  }

  std::vector<Pick> picks;
  for (const Case &each : cases) {
    each.finding->fixes = fixesOf(each);
    if (const Candidate *best = pickOf(each, options))
      picks.push_back({each.target, *each.finding, fixOf(*best), best->proposal.ways[best->way],
                       best->proposal.setting.value_or(targets[each.target].report.setting),
                       best->passed});
  }
  return picks;
}

} // namespace ddplint
