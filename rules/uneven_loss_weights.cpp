#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <map>

namespace ddplint {
namespace {

/// By how much an item's weight must be off, on average over items and steps. A plain mean over
/// batches that vary in size is how most scripts are written, so it takes much more.
constexpr double kMinSkewOfCounts = 0.07;
constexpr double kMinSkewOfSizes = 0.4;
/// A divisor often has a small number added, so that it is never 0.
constexpr double kWeightsAgreeWithin = 0.01;

/// What one division does over all the backwards.
struct Division {
  Divisor::Kind kind = Divisor::Kind::size;
  double total_skew = 0;
  int times = 0;
  double worst_skew = 0;
  std::vector<const Divisor *> worst; ///< By rank.
};

/// The divisor at `position` of one backward, from each rank. Empty unless all ranks have it.
std::vector<const Divisor *> onEveryRank(const Training &training, std::size_t number,
                                         std::size_t position) {
  std::vector<const Divisor *> found;
  for (const std::vector<Backward> &backwards : training.backwards) {
    if (number >= backwards.size() || position >= backwards[number].divisors.size())
      return {};
    found.push_back(&backwards[number].divisors[position]);
    if (found.back()->stack != found.front()->stack || found.back()->value <= 0)
      return {};
  }
  return found;
}

/// The mean error of an item's weight, as a fraction of what it would be in one large batch.
double skewOf(const std::vector<const Divisor *> &divisors) {
  const auto count = [](const Divisor *each) { return static_cast<double>(each->value); };
  double mean = 0;
  for (const Divisor *each : divisors) {
    // The script has weighed the ranks anew, as by their part of the global count.
    if (!isNear(each->weight * count(each), divisors[0]->weight * count(divisors[0]),
                kWeightsAgreeWithin) ||
        each->weight == 0)
      return 0;
    mean += count(each) / static_cast<double>(divisors.size());
  }
  double skew = 0;
  for (const Divisor *each : divisors)
    skew += std::abs(count(each) / mean - 1) / static_cast<double>(divisors.size());
  return skew;
}

std::map<Id, Division> divisionsOf(const Training &training) {
  std::map<Id, Division> divisions;
  for (std::size_t number = 0; number < training.backwards[0].size(); ++number)
    for (std::size_t at = 0; at < training.backwards[0][number].divisors.size(); ++at) {
      const auto divisors = onEveryRank(training, number, at);
      if (divisors.empty())
        continue;
      Division &division = divisions[divisors[0]->stack];
      for (const Divisor *each : divisors)
        division.kind = std::max(division.kind, each->kind);
      const double skew = skewOf(divisors);
      division.total_skew += skew;
      ++division.times;
      if (skew > division.worst_skew) {
        division.worst_skew = skew;
        division.worst = divisors;
      }
    }
  return divisions;
}

Id firstBackward(const Graph &graph) {
  for (const Execution &execution : graph.executions)
    for (const Event &event : execution.events)
      if (const Run *run = std::get_if<Run>(&event);
          run != nullptr && run->kind == Run::Kind::backward)
        return run->stack;
  return kNone;
}

} // namespace

void unevenLossWeights(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const Graph &graph = evidence.graph;
  if (graph.training.backwards.size() != graph.world.ranks.size() || !averagesOverRanks(graph))
    return;
  const bool has_trainer = llvm::is_contained(graph.wrappers.front().built_by, "transformers");
  for (const auto &[stack, division] : divisionsOf(graph.training)) {
    const double skew = division.total_skew / division.times;
    // One step alone may be the last, partial one.
    if (division.times < 2 ||
        skew < (division.kind == Divisor::Kind::count ? kMinSkewOfCounts : kMinSkewOfSizes))
      continue;
    const auto [least, most] =
        std::minmax_element(division.worst.begin(), division.worst.end(),
                            [](const Divisor *a, const Divisor *b) { return a->value < b->value; });
    const auto describe = [&, &worst = division.worst](auto divisor) {
      return "rank " + std::to_string(graph.world.ranks[divisor - worst.begin()]) + " by " +
             std::to_string((*divisor)->value);
    };
    warn({.message = "each rank divides the loss by a count of its own, and the counts differ",
          .place = {stack, "one step divides on " + describe(least) + ", and on " + describe(most),
                    Pointer::Pick::user},
          .notes = {statement("an item's weight is " + percent(skew) +
                              " off that in one large batch, on average over " +
                              std::to_string(division.times) + " losses"),
                    {firstBackward(graph), "DDP gives each rank's gradient the same weight",
                     Pointer::Pick::user}},
          .help = has_trainer
                      ? "pass TrainingArguments(average_tokens_across_devices=True), and divide a "
                        "loss of your own by num_items_in_batch"
                      : "sum the loss, divide it by the count from all_reduce, and multiply it by "
                        "the number of ranks"},
         kNone);
  }
}

} // namespace ddplint
