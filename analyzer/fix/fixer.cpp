// Fixing goes in rounds, since one failure can hide the next. Each round merges the findings' best
// fixes and checks the result, on every target that runs an edited file. The files are written
// once, at the end, so an edit that does not parse or does not help never reaches them.
#include "fix/fixer.h"

#include "fix/compare.h"
#include "fix/offer.h"
#include "report/text.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>
#include <ostream>

namespace ddplint {
namespace {

/// Of two fixes that edit the same text, the second has to wait for the next round.
constexpr int kMaxRounds = 8;

class Fixer {
public:
  Fixer(std::vector<AnalysedTarget> &targets, Workspace &workspace, const Analyser &analyse)
      : targets_(targets), workspace_(workspace), analyse_(analyse) {}

  std::vector<std::string> applied;

  /// Accepts as many of `picks` as work together. Returns the targets that this changed.
  std::vector<std::size_t> accept(std::vector<Pick> picks) {
    while (!picks.empty()) {
      Splices merged;
      llvm::erase_if(picks, [&](const Pick &pick) { return !merge(merged, pick.splices); });
      const Texts texts = applySplices(merged);
      auto results = analyseAffected(picks, texts);

      const std::size_t count = picks.size();
      for (const auto &[index, result] : results)
        if (!works(index, result.report, picks))
          dropLastAffecting(index, picks);
      if (picks.size() != count)
        continue;

      for (const Pick &pick : picks)
        applied.push_back(describe(pick));
      workspace_.accept(texts);
      std::vector<std::size_t> changed;
      for (auto &[index, result] : results) {
        targets_[index] = std::move(result);
        changed.push_back(index);
      }
      return changed;
    }
    return {};
  }

private:
  bool affects(const Pick &pick, std::size_t index) const {
    const AnalysedTarget &target = targets_[index];
    if (pick.target == index)
      return true;
    return target.is_code && target.graph &&
           llvm::any_of(target.graph->files, [&](const File &file) {
             return !file.library && llvm::any_of(pick.splices, [&](const Splice &splice) {
               return splice.source->path == realPath(file.path);
             });
           });
  }

  std::map<std::size_t, AnalysedTarget> analyseAffected(const std::vector<Pick> &picks,
                                                        const Texts &texts) {
    std::map<std::size_t, AnalysedTarget> results;
    std::vector<Trial> trials;
    std::vector<std::size_t> tried;
    const std::string overlay = workspace_.overlay(texts);
    for (std::size_t index = 0; index < targets_.size(); ++index) {
      std::vector<const Pick *> relevant;
      Setting setting = targets_[index].report.setting;
      for (const Pick &pick : picks)
        if (affects(pick, index)) {
          relevant.push_back(&pick);
          if (pick.target == index && pick.setting != targets_[index].report.setting)
            setting = pick.setting;
        }
      if (relevant.empty())
        continue;
      if (llvm::all_of(relevant, [&](const Pick *pick) {
            return pick->target == index && pick->splices == relevant[0]->splices;
          })) {
        results[index] = *relevant[0]->analysed;
      } else {
        trials.push_back({index, setting, overlay});
        tried.push_back(index);
      }
    }
    if (!trials.empty())
      for (std::size_t next = 0; AnalysedTarget & analysed : analyse_(trials))
        results[tried[next++]] = std::move(analysed);
    return results;
  }

  bool works(std::size_t index, const TargetReport &after, const std::vector<Pick> &picks) const {
    const TargetReport &before = targets_[index].report;
    return doesNoHarm(before, after) && llvm::all_of(picks, [&](const Pick &pick) {
             return pick.target != index || cures(pick.finding, before, after);
           });
  }

  void dropLastAffecting(std::size_t index, std::vector<Pick> &picks) const {
    for (std::size_t position = picks.size(); position-- > 0;)
      if (affects(picks[position], index)) {
        picks.erase(picks.begin() + static_cast<std::ptrdiff_t>(position));
        return;
      }
  }

  static std::string describe(const Pick &pick) {
    const Edit &edit = pick.fix.edits.front();
    return printable(shortPath({.file = edit.file}) + ": " + pick.finding.rule + ": " +
                     pick.finding.message) +
           "\n  " + pick.fix.title + "\n  " + pick.fix.effect;
  }

  std::vector<AnalysedTarget> &targets_;
  Workspace &workspace_;
  const Analyser &analyse_;
};

std::size_t countUnsafe(const std::vector<AnalysedTarget> &targets) {
  std::size_t count = 0;
  for (const AnalysedTarget &target : targets)
    count += llvm::count_if(target.report.findings, [](const Finding &finding) {
      return llvm::any_of(finding.fixes, [](const Fix &fix) {
        return fix.applicability == Fix::Applicability::unsafe;
      });
    });
  return count;
}

} // namespace

std::string fixTargets(std::vector<AnalysedTarget> &targets, const FixOptions &options,
                       const std::vector<std::string> &parser, const Analyser &analyse,
                       std::ostream &log) {
  Workspace workspace(parser);
  Fixer fixer(targets, workspace, analyse);
  std::vector<std::size_t> open(targets.size());
  std::iota(open.begin(), open.end(), 0);
  for (int round = 0; round < kMaxRounds && !open.empty(); ++round)
    open = fixer.accept(offerFixes(targets, open, options, workspace, analyse));
  if (!options.diff && !options.apply)
    return "";

  if (!options.diff)
    workspace.save();
  for (const std::string &fix : fixer.applied)
    log << (options.diff ? "would fix " : "fixed ") << fix << '\n';
  if (const std::size_t count = countUnsafe(targets); count > 0 && !options.unsafe)
    log << "--unsafe-fixes would fix " << counted(count, "more finding") << '\n';
  if (!options.diff)
    return "";
  if (workspace.patchRoot() != std::filesystem::current_path())
    log << "apply the patch in " << printable(workspace.patchRoot().native()) << '\n';
  return workspace.patch();
}

} // namespace ddplint
