#include "verify/plan.h"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace ddplint::verify {
namespace {

/// Each holds a whole model with real weights. One node of a cluster seldom has more.
constexpr int kMostRanksByDefault = 8;
constexpr int kMostRanksForWitness = 16;

double widthOf(const Choice &choice) { return choice.high_quantile - choice.low_quantile; }
bool isSteered(const Choice &choice) { return widthOf(choice) < 1; }

std::vector<Steer> eagerSteers(const Graph &graph, const Step &step) {
  std::vector<Steer> steers;
  for (const Choice &choice : step.choices)
    if (const Frame *site = siteOf(graph, choice.site); site != nullptr && isSteered(choice))
      steers.push_back({graph.files[site->file].path, *site, choice.low_quantile,
                        choice.high_quantile, choice.first_only});
  return steers;
}

/// An archive's draws cannot be told apart as it runs, so all get the rarest outcome's range, less
/// what the other outcomes rule out.
std::vector<Steer> archiveSteers(const Step &step) {
  std::vector<Choice> choices = step.choices;
  llvm::stable_sort(choices, [](const auto &a, const auto &b) { return widthOf(a) < widthOf(b); });
  if (choices.empty() || !isSteered(choices.front()))
    return {};
  Steer steer;
  for (const Choice &choice : choices)
    if (choice.low_quantile < steer.high && steer.low < choice.high_quantile) {
      steer.low = std::max(steer.low, choice.low_quantile);
      steer.high = std::min(steer.high, choice.high_quantile);
    }
  return {steer};
}

/// Real weights, or a GPU's generator, can give other numbers than capture saw with the same seed.
bool repeatsExactly(const Step &step) {
  const auto has = [&](Choice::Source source) {
    return llvm::any_of(step.choices, [&](const Choice &each) { return each.source == source; });
  };
  return !has(Choice::Source::data) &&
         (!has(Choice::Source::chance) || llvm::any_of(step.choices, isSteered));
}

/// A step of capture's can hold many updates, if it waited for an optimizer that the script has
/// dropped. A real rank makes a step of each.
int mostUpdatesAtOneLine(const Graph &graph, const Failure &failure) {
  std::map<std::pair<std::size_t, const Frame *>, int> counts;
  int most = 0;
  for (const std::vector<Id> &steps : failure.witness)
    for (std::size_t rank = 0; rank < steps.size(); ++rank)
      for (const Event &event : graph.executions[graph.steps[steps[rank]].execution].events)
        if (const auto *update = std::get_if<Update>(&event))
          most = std::max(most, ++counts[{rank, siteOf(graph, update->stack)}]);
  return most;
}

} // namespace

bool steersDraws(const ReplayedStep &step) {
  return llvm::any_of(step.ranks, [](const auto &part) { return !part.steers.empty(); });
}

int ranksToRun(const Analysis &analysis) {
  const World &world = analysis.graph.world;
  const auto needs_more = [&](Setting setting) {
    const std::vector<Failure> &failures = analysis.verdict(setting).failures;
    const auto is_beyond = [&](int position) {
      return position < std::ssize(world.ranks) && world.ranks[position] >= kMostRanksByDefault;
    };
    return !failures.empty() &&
           (is_beyond(failures.front().rank) || is_beyond(failures.front().other));
  };
  if (world.size <= kMostRanksForWitness && llvm::any_of(kSettings, needs_more))
    return world.size;
  return std::clamp(world.size, 2, kMostRanksByDefault);
}

void planReplay(const Analysis &analysis, RunPlan &run) {
  const Graph &graph = analysis.graph;
  const Verdict &verdict = analysis.verdict(run.setting);
  run.predicted = verdict.result;
  run.prediction = predictionOf(graph, verdict);
  run.world = graph.world;
  run.asks_for_nccl = llvm::any_of(
      graph.groups, [](const Group &group) { return group.backend == Group::Backend::nccl; });
  for (const Parameter &parameter : graph.parameters)
    if (parameter.is_shard)
      run.shards.push_back(parameter.name);
  run.strategy = strategyOf(graph);
  run.is_compiled =
      llvm::any_of(graph.gaps, [](const Gap &gap) { return gap.kind == Gap::Kind::compiled; });
  for (const Piece &piece : graph.replicas.pieces)
    if (piece.kind == Piece::Kind::weight)
      run.loose_weights.push_back(piece.name);
  if (verdict.failures.empty())
    return;
  const Failure &failure = verdict.failures.front();
  const bool is_job = graph.front_end == Graph::FrontEnd::eager;
  const bool is_archive = graph.front_end == Graph::FrontEnd::torchscript;
  if (graph.front_end == Graph::FrontEnd::script)
    run.steps = std::max(run.steps, mostUpdatesAtOneLine(graph, failure) + 1);
  bool repeats = true;
  for (const auto &pair : failure.witness) {
    ReplayedStep &replayed = run.witness.emplace_back();
    for (int rank = 0; rank < std::ssize(pair); ++rank) {
      const Step &step = graph.steps[pair[rank]];
      replayed.number = std::max<std::int64_t>(step.number, std::ssize(run.witness));
      replayed.skipped = step.skipped;
      replayed.ranks.push_back(
          {step.seed, is_archive ? archiveSteers(step) : eagerSteers(graph, step)});
      repeats &= is_archive ? step.choices.empty() : repeatsExactly(step);
      if (step.epoch >= 0)
        run.short_epochs = graph.short_epochs;
    }
    // One captured process can stand for both ranks, and equal batches would hide a divergence.
    if (is_job && failure.kind == Failure::Kind::silent_divergence &&
        replayed.ranks[0].seed == replayed.ranks[1].seed)
      replayed.ranks[failure.rank == 0 ? 1 : 0].seed = kNone;
  }
  // Compiling is slow, and a compiled draw cannot be steered.
  run.compiles = run.kind == "script" && llvm::none_of(run.witness, steersDraws) &&
                 (run.is_compiled || run.prediction.first()->needs_compiler);
  run.is_certain = failure.parting ? failure.parting->is_certain
                                   : repeats || (!is_archive && verdict.result == Result::fails);
}

} // namespace ddplint::verify
