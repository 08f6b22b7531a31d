#include "reducer/analysis.h"

#include "flow/hooks.h"
#include "graph/gaps.h"
#include "reducer/search.h"
#include "replicas/partings.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

Id inventedSite(const Graph &graph, const Failure &failure) {
  for (const auto &steps : llvm::reverse(failure.witness))
    for (const Id step : steps)
      for (const Choice &choice : graph.steps[step].choices)
        if (choice.evidence == Choice::Evidence::invented)
          return choice.site;
  return kNone;
}

/// A cut in an archive, of a value that shares its past with the loss. Once TorchScript has
/// profiled a step it may make one autograd node of both, and then further hooks fire.
const Cut *fusibleCut(const Graph &graph, const Usage &usage) {
  if (graph.front_end != Graph::FrontEnd::torchscript)
    return nullptr;
  for (const auto &[execution, fired] : llvm::zip(graph.executions, usage.fired))
    for (const Cut &cut : execution.cuts)
      if (cut.reason == Cut::Reason::operation &&
          reachableParameters(execution, cut.nodes, fired.size()).anyCommon(fired))
        return &cut;
  return nullptr;
}

Verdict judge(const Graph &graph, const Usage &usage, Setting setting) {
  Verdict verdict{.limits = limitsOf(graph)};
  if (const Cut *cut = setting == Setting::static_graph ? fusibleCut(graph, usage) : nullptr)
    verdict.limits.push_back({"it fails if TorchScript's optimiser, after the first step, gives a "
                              "zero gradient to what is cut off here",
                              cut->stack});
  for (const Trust trust : {Trust::real, Trust::invented, Trust::forced}) {
    if (trust != Trust::real && !llvm::is_contained(usage.trust, trust))
      continue;
    SearchResult found = searchFailures(graph, usage, setting, trust);
    if (found.gave_up)
      verdict.limits.push_back({"the ranks can be in too many states to search them all"});
    if (found.failures.empty())
      continue;
    if (trust == Trust::real) {
      verdict.result = found.avoidable ? Result::may_fail : Result::fails;
      verdict.failures = std::move(found.failures);
      return verdict;
    }
    if (trust == Trust::invented)
      verdict.limits.push_back({"it fails if this test goes both ways, and that depends on the "
                                "weights' values; --weights real computes them",
                                inventedSite(graph, found.failures.front())});
    verdict.doubtful = std::move(found.failures);
    break;
  }
  verdict.result = verdict.limits.empty() ? Result::ok : Result::unknown;
  return verdict;
}

bool hasFailure(const Verdict &verdict, Failure::Kind kind) {
  return llvm::any_of(verdict.failures, [&](const Failure &each) { return each.kind == kind; });
}

/// They hold under any setting, since no flag makes equal what the job has made different.
void addPartings(Analysis &analysis) {
  const Graph &graph = analysis.graph;
  const Verdict as_run = analysis.verdict(graph.wrappers.front().setting);
  // Weights part anyway where gradients do, and no update counts once the reducer has failed.
  if (hasFailure(as_run, Failure::Kind::silent_divergence))
    return;
  for (const Parting &parting : findPartings(graph)) {
    if (parting.cause == Parting::Cause::update && !as_run.failures.empty())
      continue;
    for (Verdict &verdict : analysis.verdicts) {
      verdict.failures.push_back({.kind = Failure::Kind::parted_replicas,
                                  .rank = parting.rank,
                                  .other = parting.other,
                                  .witness = parting.witness,
                                  .parting = parting});
      if (verdict.result != Result::fails)
        verdict.result = parting.is_certain ? Result::fails : Result::may_fail;
    }
  }
}

} // namespace

const char *name(Result result) {
  static constexpr std::array kNames{"ok", "may_fail", "fails", "unknown"};
  return kNames.at(static_cast<std::size_t>(result));
}

Analysis analyse(const Graph &graph) {
  Analysis analysis{graph, measureUsage(graph)};
  for (const Setting setting : kSettings)
    analysis.verdicts.at(static_cast<std::size_t>(setting)) =
        setting == Setting::plain || usesDdp(graph) ? judge(graph, analysis.usage, setting)
                                                    : analysis.verdict(Setting::plain);
  addPartings(analysis);
  return analysis;
}

} // namespace ddplint
