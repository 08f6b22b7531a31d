#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <cmath>

namespace ddplint {
namespace {

/// How near to the number of ranks the ratio must be. Partial batches round the length of an epoch.
constexpr double kExactWithin = 0.02;
constexpr double kRoundedWithin = 0.15;

/// How a scheduler moves, in calls of its `step` for each step of the run.
struct Pace {
  std::int64_t steady = 0; ///< 0 unless the first steps all agree.
  std::int64_t most = 0;
};

Pace paceOf(const Schedule &schedule) {
  constexpr std::size_t kFirstSteps = 3;
  Pace pace;
  for (std::size_t at = 1; at < schedule.positions.size(); ++at) {
    const std::int64_t moved = schedule.positions[at] - schedule.positions[at - 1];
    pace.most = std::max(pace.most, moved);
    if (at <= kFirstSteps)
      pace.steady = at == 1 || moved == pace.steady ? moved : 0;
  }
  return pace;
}

double toleranceOf(const Graph &graph) {
  double tolerance = kExactWithin;
  for (const Loader &loader : graph.training.loaders)
    for (const RankShare &share : loader.shares)
      if (share.batches > 0 && share.batch_size > 0 &&
          (loader.offered % graph.world.size != 0 ||
           loader.offered / graph.world.size % share.batch_size != 0))
        tolerance =
            std::max(tolerance, std::min(graph.world.size / static_cast<double>(share.batches),
                                         kRoundedWithin));
  return tolerance;
}

} // namespace

void mistimedSchedule(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const Graph &graph = evidence.graph;
  const Training &training = graph.training;
  const int ranks = graph.world.size;
  if (training.steps <= 0 || ranks < 2 || !allTrainTogether(graph))
    return;
  for (const Schedule &schedule : training.schedules) {
    const Pace pace = paceOf(schedule);
    const bool is_per_rank = pace.most == ranks;
    // Otherwise the number of ranks has no part in it, as with a count of epochs.
    if (schedule.length <= 0 || !(is_per_rank || (pace.steady > 0 && !training.loaders.empty())))
      continue;
    if (!training.ran_to_end && pace.steady <= 0)
      continue;
    const double taken = training.ran_to_end ? static_cast<double>(schedule.last_position)
                                             : static_cast<double>(schedule.positions[0]) +
                                                   static_cast<double>(pace.steady) *
                                                       static_cast<double>(training.steps);
    const auto length = static_cast<double>(schedule.length);
    const bool is_early = isNear(taken, length * ranks, toleranceOf(graph));
    if (!is_early && !isNear(taken * ranks, length, toleranceOf(graph)))
      continue;
    const std::string count = std::to_string(ranks);
    warn({.message = "the learning-rate schedule ends " + count + " times too " +
                     (is_early ? "early" : "late"),
          .place = {schedule.stack,
                    "it lasts " + std::to_string(schedule.length) + " steps, and the run takes " +
                        std::to_string(std::llround(taken)),
                    Pointer::Pick::user},
          .notes = {{schedule.stepped_at,
                     is_per_rank ? "this steps it " + count + " times, once for each rank"
                                 : "it is stepped here",
                     Pointer::Pick::user}},
          .help = is_per_rank && is_early
                      ? "accelerate steps a prepared scheduler once for each process: multiply its "
                        "length by num_processes, or do not prepare it"
                      : "count the steps that one rank takes; the length of a divided loader "
                        "allows for the number of ranks already"},
         kNone);
  }
}

} // namespace ddplint
