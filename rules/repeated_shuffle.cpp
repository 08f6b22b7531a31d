#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint {
namespace {

/// Shorter orders can repeat by chance.
constexpr std::size_t kMinOrdered = 4;
constexpr const char *kRepeated = "the shuffle gives the same order in every epoch";

bool isSameOrder(llvm::ArrayRef<std::int64_t> first, llvm::ArrayRef<std::int64_t> second) {
  const std::size_t length = std::min(first.size(), second.size());
  const auto common = first.take_front(length);
  return common == second.take_front(length) &&
         std::set(common.begin(), common.end()).size() >= kMinOrdered;
}

bool repeatsOrder(const Loader &loader, const RankShare &share) {
  // A stream or a sampler may move on to its next seed only when it is read to the end.
  if (share.epochs.size() < 2 || !(share.indices.is_whole || share.rows.is_whole ||
                                   loader.sampler == Loader::Sampler::distributed))
    return false;
  // An order that nothing shuffles is fixed on purpose.
  return llvm::all_of(llvm::drop_begin(share.epochs), [&](const Epoch &epoch) {
    // The script may work out the epoch from its steps, of which a shortened epoch has too few.
    const bool is_in_doubt = loader.is_shortened && epoch.announced_at != kNone;
    return epoch.is_shuffled && !is_in_doubt && isSameOrder(share.epochs[0].order, epoch.order);
  });
}

const char *howToReshuffle(const Loader &loader, const RankShare &share) {
  if (loader.sampler != Loader::Sampler::distributed)
    return "let the seed of the shuffle depend on the epoch, or seed its generator only once";
  return share.epochs.back().announced_at != kNone
             ? "give the sampler's set_epoch another number in each epoch"
             : "call the sampler's set_epoch(epoch) before each epoch";
}

Pointer seedOfOrder(const Training &training, const Loader &loader, const RankShare &share) {
  if (loader.sampler != Loader::Sampler::distributed)
    return lastSeed(training);
  return {share.epochs.back().announced_at, "its epoch is set here", Pointer::Pick::user};
}

/// Without a loader, an epoch is what lies between two shuffles.
void inspectShuffles(const std::vector<Backward> &backwards, const Warn &warn) {
  std::vector<std::vector<std::int64_t>> epochs;
  const Backward *last = nullptr;
  for (const Backward &backward : backwards) {
    if (backward.shuffled_at != kNone) {
      epochs.emplace_back();
      last = &backward;
    }
    if (last != nullptr)
      epochs.back().push_back(backward.inputs);
  }
  if (!epochs.empty() && epochs.back().size() < kMinOrdered)
    epochs.pop_back();
  if (last == nullptr || epochs.size() < 2 ||
      !llvm::all_of(epochs, [&](const auto &each) { return isSameOrder(epochs[0], each); }))
    return;
  warn({.message = kRepeated,
        .place = {last->shuffled_at,
                  "the same batches follow it, all " + std::to_string(epochs.size()) +
                      " times that were compared",
                  Pointer::Pick::user},
        .notes = {{last->loop_at, "the batches are taken here", Pointer::Pick::user}},
        .help = "let the seed of the shuffle depend on the epoch"},
       kNone);
}

} // namespace

void repeatedShuffle(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const Training &training = evidence.graph.training;
  for (const Loader &loader : training.loaders)
    for (const RankShare &share : loader.shares)
      if (repeatsOrder(loader, share))
        warn(atLoader(loader, kRepeated,
                      "rank " + std::to_string(evidence.graph.world.ranks[share.rank]) +
                          " gets the same batches in all " + std::to_string(share.epochs.size()) +
                          " epochs that were compared",
                      howToReshuffle(loader, share), {seedOfOrder(training, loader, share)}),
             kNone);
  if (training.loaders.empty() && !training.backwards.empty())
    inspectShuffles(training.backwards[0], warn);
}

} // namespace ddplint
