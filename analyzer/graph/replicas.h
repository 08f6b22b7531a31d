// The values that the ranks' state took, as digests. replicas/partings.h judges them.
#pragma once

#include "graph/id.h"

#include <string>
#include <vector>

namespace ddplint {

/// A piece of state that training reads, and that the ranks of a group each hold a copy of.
struct Piece {
  enum class Kind : std::uint8_t {
    weight, ///< A parameter, frozen or not, or any other tensor that an optimizer trains.
    buffer,
    loss_scale,
    scale_timer, ///< How many steps a GradScaler has counted towards growing its scale.
    // What an optimizer's step takes in.
    settings,
    moments,
    gradients, ///< As the job's own writes left them, once they were reduced.
    metric,    ///< What a ReduceLROnPlateau of the optimizer was given.
  };
  Kind kind = Kind::weight;
  std::string name;
  std::string group;
  bool is_wrapped = false;
  bool is_broadcast = false; ///< DDP copies the first rank's to all before each forward.
  Id defined_at = kNone;
  Id model_at = kNone; ///< The stack that wrapped its model, or else the one that made it.
};

/// A value that a piece had on one rank.
struct Held {
  enum class Moment : std::uint8_t {
    start,     ///< `stack` is what last set it.
    written,   ///< By the job.
    replaced,  ///< By the job, with values that do not come from those that it had.
    received,  ///< From a collective.
    updated,   ///< By an optimizer.
    discarded, ///< What the job wrote at `stack`, before DDP's broadcast of buffers undid it.
    end,       ///< Missing on a rank that was not training as the step ended.
  };
  Id piece = kNone;
  Moment moment = Moment::end;
  std::string digest;
  std::int64_t size = 0; ///< In elements.
  Id stack = kNone;
};

/// One run of a step by all the ranks. It lists only the pieces whose values were not the same on
/// all of them, and stops listing one that has long had no value in common.
struct Trail {
  std::vector<Id> steps;                 ///< By rank.
  std::vector<std::vector<Held>> values; ///< By rank, and then in the order of time.
};

struct Replicas {
  std::vector<Piece> pieces;
  std::vector<Trail> trails; ///< A step's comes before those of the steps that follow it.
};

} // namespace ddplint
