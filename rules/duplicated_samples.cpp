#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint {
namespace {

/// Fewer samples, or fewer different batches, can be alike by chance.
constexpr std::int64_t kMinSharedSamples = 8;
constexpr std::size_t kMinDifferentBatches = 3;
constexpr const char *kDuplicated = "ranks train on the same samples";

/// Whether two ranks have the same known `digest` in each backward, and it changes between them.
bool agreeOn(std::int64_t Backward::*digest, const Training &training, Id first, Id second) {
  if (std::max(first, second) >= std::ssize(training.backwards))
    return false;
  std::set<std::int64_t> seen;
  for (const auto [mine, theirs] :
       llvm::zip(training.backwards[first], training.backwards[second])) {
    if (mine.*digest != theirs.*digest)
      return false;
    seen.insert(mine.*digest);
  }
  seen.erase(0);
  return seen.size() >= kMinDifferentBatches;
}

/// A script may load the whole batch on every rank, and then take its own part or its own turn.
bool reachesModelAlike(const Training &training, const Compared &samples) {
  const Id first = samples.first.rank;
  const Id second = samples.second.rank;
  if (!samples.first.fed.empty() && samples.first.fed == samples.second.fed)
    return true;
  const bool knows_inputs = llvm::any_of(training.backwards, [](const auto &backwards) {
    return llvm::any_of(backwards, [](const Backward &each) { return each.inputs != 0; });
  });
  return agreeOn(knows_inputs ? &Backward::inputs : &Backward::loss, training, first, second);
}

bool isDuplicate(const Graph &graph, const Overlap &overlap, const Compared &samples) {
  // Where the samples take only a few values, any two shards have them all.
  const bool is_varied = samples.of_first.distinct >= samples.of_first.given / 2;
  // Ranks that each go through all the data in an order of their own draw independently.
  return is_varied && overlap.shared >= kMinSharedSamples && isInStep(overlap, samples) &&
         trainTogether(graph, overlap.first, overlap.second) &&
         reachesModelAlike(graph.training, samples);
}

const char *howToDivide(const Loader &loader) {
  if (loader.sampler == Loader::Sampler::stream)
    return "let each rank yield only its own part, as with "
           "itertools.islice(samples, rank, None, world_size)";
  if (loader.sampler == Loader::Sampler::distributed)
    return "give the sampler the rank in the whole launch and the world's size, or neither";
  return loader.sampler == Loader::Sampler::draws
             ? "give the sampler a generator that is seeded with the rank"
             : "give the loader a DistributedSampler, or let your framework prepare it";
}

void inspectLoader(const Graph &graph, const Loader &loader, const Warn &warn) {
  for (const Overlap &overlap : loader.overlaps) {
    const auto samples = compared(loader, overlap);
    if (!samples || !isDuplicate(graph, overlap, *samples))
      continue;
    const std::string label = rankPair(graph, overlap.first, overlap.second) + " share " +
                              std::to_string(overlap.shared) + " of their " +
                              (samples->of_first.is_whole ? "" : "first ") +
                              std::to_string(samples->fewest()) + " samples, in the same order";
    const auto &epochs = samples->first.epochs;
    const bool is_by_seed =
        loader.sampler != Loader::Sampler::distributed && !epochs.empty() && epochs[0].is_shuffled;
    warn(atLoader(loader, kDuplicated, label, howToDivide(loader),
                  {is_by_seed ? lastSeed(graph.training) : Pointer{}}),
         kNone);
    return;
  }
}

void inspectBatches(const Graph &graph, Id first, Id second, const Warn &warn) {
  const Training &training = graph.training;
  // The losses differ if each rank has targets of its own for the same inputs.
  if (!trainTogether(graph, first, second) ||
      !agreeOn(&Backward::inputs, training, first, second) ||
      !agreeOn(&Backward::loss, training, first, second))
    return;
  // Inputs that are made up at random are no samples, and one seed on all ranks is no fault.
  const auto &backwards = training.backwards[first];
  const auto found = llvm::find_if(
      backwards, [](const Backward &each) { return each.inputs != 0 && !each.is_noise; });
  if (found == backwards.end())
    return;
  const std::size_t count = std::min(backwards.size(), training.backwards[second].size());
  const bool draws = found->drawn_at != kNone;
  warn({.message = kDuplicated,
        .place = {found->stack,
                  rankPair(graph, first, second) + " pass the same batch, all " +
                      std::to_string(count) + " times that were compared",
                  Pointer::Pick::user},
        .notes = {{found->drawn_at, "they draw alike here", Pointer::Pick::user},
                  {found->loop_at, "in this loop", Pointer::Pick::user},
                  draws ? lastSeed(training) : Pointer{}},
        .help = draws ? "add the rank to the seed of the generator that picks the samples"
                      : "let each rank take its own part, as with batches[rank::world_size]"},
       kNone);
}

} // namespace

void duplicatedSamples(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const Graph &graph = evidence.graph;
  for (const Loader &loader : graph.training.loaders)
    inspectLoader(graph, loader, warn);
  if (graph.training.loaders.empty())
    for (Id second = 1; second < std::ssize(graph.world.ranks); ++second)
      for (Id first = 0; first < second; ++first)
        inspectBatches(graph, first, second, warn);
}

} // namespace ddplint
