// One rank's way through one step, as if its peer matched every collective.
#pragma once

#include "reducer/reducer.h"

namespace ddplint {

/// The state of each wrapper's reducer.
using RankState = std::vector<ReducerState>;

struct StepResult {
  RankState after;
  std::vector<Exchange> exchanges;
  std::optional<Failure> error;
  /// Gradients that reach an optimizer, or the end of the step, without having been averaged.
  std::vector<Culprit> unaveraged;
  std::vector<Culprit> unaveraged_if_unused; ///< By every rank.
  llvm::BitVector used;
};

RankState initialRankState(const Graph &graph, Setting setting, Id rank);

StepResult runStep(const Graph &graph, Setting setting, RankState state, const Execution &execution,
                   bool tells_buckets_apart);

} // namespace ddplint
