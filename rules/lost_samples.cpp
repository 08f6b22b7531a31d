#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace ddplint {
namespace {

/// An epoch may miss this much, as by dropping a last, partial batch.
constexpr double kTolerableLoss = 0.2;
/// Two shards from different shuffles miss a quarter, give or take what chance adds.
constexpr double kTolerableLossByOverlap = 0.1;
/// How near to 1/N the part must be, to tell that it was divided among N ranks twice.
constexpr double kDividedTwiceWithin = 0.1;
constexpr double kMinRowsPerRank = 8;
constexpr const char *kLost = "an epoch misses much of the data";

/// Whether each two ranks share about as much as shards of different shuffles do.
/// `padding` is how many samples may be given twice only to fill the last batches.
bool overlapsByChance(const Graph &graph, const Loader &loader, Overlap::Basis basis,
                      double padding) {
  bool is_measured = false;
  for (const Overlap &overlap : loader.overlaps) {
    if (overlap.basis != basis)
      continue;
    const auto samples = compared(loader, overlap);
    // Draws with replacement repeat within a rank too, and never promised to cover the data.
    if (!samples || !samples->of_first.is_whole || !samples->of_second.is_whole ||
        samples->of_first.distinct != samples->of_first.given || isInStep(overlap, *samples))
      return false;
    const auto shared = static_cast<double>(overlap.shared);
    const double part = shared / static_cast<double>(std::max<std::int64_t>(samples->fewest(), 1));
    if (shared <= padding || part < 0.5 / graph.world.size || part > 1 - kTolerableLossByOverlap)
      return false;
    is_measured = true;
  }
  return is_measured;
}

Diagnosis overlapping(const Graph &graph, const Loader &loader, std::string label) {
  return atLoader(loader, kLost, std::move(label),
                  "shuffle with one seed on all ranks before the data is divided, and add the rank "
                  "to other seeds only",
                  {{loader.shuffled_at, "the last shuffle before it is here", Pointer::Pick::user},
                   lastSeed(graph.training)});
}

std::string describeCover(const Graph &graph, double covered, double total) {
  const bool is_exact = graph.world.size == std::ssize(graph.world.ranks);
  return "the " + std::to_string(graph.world.size) + " ranks together get " +
         (is_exact ? "" : "about ") + std::to_string(std::llround(covered)) + " of " +
         std::to_string(std::llround(total)) + " samples (" + percent(covered / total) + ")";
}

const char *howToCover(const Loader &loader, bool is_divided_twice) {
  if (!is_divided_twice)
    return "check the sampler's number of replicas and its rank, and what drop_last leaves out";
  return loader.rebuilt_at != kNone
             ? "the framework divides the batches among the ranks, so do not divide them first"
             : "divide the data among the ranks only once";
}

std::optional<Diagnosis> byIndices(const Graph &graph, const Loader &loader) {
  const RankShare &first = loader.shares.front();
  const auto all = [&](const auto &test) { return llvm::all_of(loader.shares, test); };
  // A sampler that was asked for so many draws gives what was meant.
  if (loader.sampler == Loader::Sampler::draws || loader.offered <= 0 ||
      loader.shares.size() != graph.world.ranks.size() || !all([&](const RankShare &share) {
        return (share.indices.is_whole || loader.sampler == Loader::Sampler::distributed) &&
               share.dataset_size == first.dataset_size;
      }))
    return std::nullopt;
  const bool has_one_pool = all([&](const auto &share) { return share.offered == loader.offered; });
  if (!has_one_pool && !all([&](const auto &share) { return share.content == first.content; }))
    return std::nullopt;

  const double ranks = graph.world.size;
  const auto run = static_cast<double>(loader.shares.size());
  const auto offered = static_cast<double>(loader.offered);
  const auto own = static_cast<double>(first.indices.given);
  auto covered = static_cast<double>(loader.covered);
  const double padding = std::max(own * ranks - offered, 0.0);
  if (overlapsByChance(graph, loader, Overlap::Basis::indices, padding)) {
    if (run < ranks)
      covered = offered * (1 - std::pow(1 - std::min(own / offered, 1.0), ranks));
    if (covered > (1 - kTolerableLossByOverlap) * offered)
      return std::nullopt;
    return overlapping(graph, loader,
                       describeCover(graph, covered, offered) + ", as their shards overlap");
  }
  if (!all([](const RankShare &share) { return share.indices.is_whole; })) {
    if (first.batches <= 0 || first.batch_size <= 0)
      return std::nullopt;
    // The indices are too many to list, but the number of batches bounds them.
    covered = run * static_cast<double>(first.batches) * static_cast<double>(first.batch_size);
  }
  if (has_one_pool) // At best, the ranks that were not run add as many new samples each.
    covered *= ranks / run;
  const bool is_divided_twice = isNear(covered / offered, 1 / ranks, kDividedTwiceWithin);
  // A sampler of the script's own may leave samples out on purpose.
  if (covered >= (1 - kTolerableLoss) * offered ||
      (loader.sampler != Loader::Sampler::distributed && !is_divided_twice))
    return std::nullopt;
  return atLoader(loader, kLost, describeCover(graph, covered, offered),
                  howToCover(loader, is_divided_twice));
}

/// For a stream, and for datasets that each rank has cut or ordered for itself.
std::optional<Diagnosis> byRows(const Graph &graph, const Loader &loader) {
  const RankShare &first = loader.shares.front();
  if (loader.sampler == Loader::Sampler::draws ||
      llvm::any_of(loader.overlaps, [&](const Overlap &overlap) {
        return overlap.basis == Overlap::Basis::indices && compared(loader, overlap);
      }))
    return std::nullopt;
  if (overlapsByChance(graph, loader, Overlap::Basis::rows, static_cast<double>(first.batch_size)))
    for (const Overlap &overlap : loader.overlaps)
      if (overlap.basis == Overlap::Basis::rows)
        return overlapping(graph, loader,
                           rankPair(graph, overlap.first, overlap.second) + " share " +
                               std::to_string(overlap.shared) + " of their " +
                               std::to_string(first.rows.given) +
                               " samples, so as many go to no rank");

  if (loader.sampler != Loader::Sampler::stream || first.dataset_size <= 0 || !first.rows.is_whole)
    return std::nullopt;
  // Where only one rank reads, it hands out its batches to the others.
  const double ranks = graph.world.size;
  const double read =
      static_cast<double>(first.rows.given) * (loader.shares.size() > 1 ? ranks : 1);
  const auto size = static_cast<double>(first.dataset_size);
  if (!isNear(read / size, 1 / ranks, kDividedTwiceWithin)) {
    // A stream that packs its samples gives fewer than its length too, but not by a whole factor.
    const double factor = std::round(size / read);
    if (factor < 2 || read < kMinRowsPerRank * ranks || std::abs(size / factor - read) >= ranks)
      return std::nullopt;
    return atLoader(loader, kLost, describeCover(graph, read, size),
                    "step through the stream by the ranks times the workers that really run, "
                    "which get_worker_info() tells");
  }
  return atLoader(loader, kLost, describeCover(graph, read, size), howToCover(loader, true));
}

} // namespace

void lostSamples(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const Graph &graph = evidence.graph;
  // Groups that train models of their own may divide the data in any way.
  if (!allTrainTogether(graph))
    return;
  for (const Loader &loader : graph.training.loaders)
    for (const auto judge : {byIndices, byRows})
      if (const auto diagnosis = loader.shares.empty() ? std::nullopt : judge(graph, loader))
        warn(*diagnosis, kNone);
}

} // namespace ddplint
