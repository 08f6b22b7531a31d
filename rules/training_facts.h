// The questions that the rules about data and the update share.
#pragma once

#include "rules/rule.h"

namespace ddplint {

/// Whether one wrapper averages the gradients of these two ranks.
bool trainTogether(const Graph &graph, Id first, Id second);
/// Whether that holds for all ranks, so that the world's size is the number of replicas.
bool allTrainTogether(const Graph &graph);
/// Whether, beyond that, each rank has the same weight. A script that reduces by hand may differ.
bool averagesOverRanks(const Graph &graph);

/// The samples by which an overlap was measured, as the two ranks have them.
struct Compared {
  const RankShare &first, &second;
  const Tally &of_first, &of_second;

  std::int64_t fewest() const { return std::min(of_first.distinct, of_second.distinct); }
};
/// Nothing for indices into datasets that are not known to be the same.
std::optional<Compared> compared(const Loader &loader, const Overlap &overlap);

/// Whether the ranks go through most of their shared samples in one order.
bool isInStep(const Overlap &overlap, const Compared &samples);

/// A diagnosis at the line that makes the loader, with its sampler and its loop as notes.
/// Between those two go the `causes` that the rule knows of.
Diagnosis atLoader(const Loader &loader, std::string message, std::string label, std::string help,
                   const std::vector<Pointer> &causes = {});
/// A note at the line that last seeded a global generator.
Pointer lastSeed(const Training &training);

/// The first rank's gathers, each with what the other ranks tell about it.
struct JointGather {
  const Gather &gather;
  bool is_one_loss = true; ///< All ranks compute the same loss from it, in every step.
};
std::vector<JointGather> jointGathers(const Graph &graph);

/// Whether `value` is within `tolerance`, as a fraction, of `wanted`.
bool isNear(double value, double wanted, double tolerance);
/// Such as "ranks 0 and 7".
std::string rankPair(const Graph &graph, Id first, Id second);
std::string percent(double fraction);

} // namespace ddplint
