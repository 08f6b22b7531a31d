#pragma once

#include "graph/graph.h"

namespace ddplint {

/// The moment at which two ranks stop holding the same model.
struct Parting {
  enum class Cause : std::uint8_t {
    start,     ///< They never held the same values.
    write,     ///< The job writes other values on each, or writes on only one.
    overwrite, ///< Each writes its own values to a buffer, and DDP keeps only the first rank's.
    loss_scale,
    skip, ///< `rank` leaves out an update that `other` makes.
    // They make the same update, with different...
    settings,
    moments,
    gradients,
    metric, ///< The settings are still equal, but follow a metric that is not.
    update, ///< Nothing more is known.
  };
  Cause cause = Cause::write;
  std::vector<Id> pieces;
  int rank = 0;
  int other = 1;
  Id stack = kNone;       ///< The line at fault on `rank`, if it is known.
  Id other_stack = kNone; ///< What stands in its place on `other`.
  Id update = kNone;      ///< The stack of the optimizer's step.
  Id input = kNone;       ///< The piece that the update took in, and that differed.
  /// Each rank's steps, from the start to the one in which they part.
  std::vector<std::vector<Id>> witness;
  bool is_certain = true; ///< It needs no particular data or draw.
};

} // namespace ddplint
