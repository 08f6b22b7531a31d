// The ways in which DDP fails, with what the rules need to explain each.
#pragma once

#include "graph/graph.h"
#include "replicas/parting.h"

#include <optional>

namespace ddplint {

/// A parameter's part in a failure.
struct Culprit {
  enum class Why : std::uint8_t {
    absent,       ///< Its hook fired fewer times than DDP waits for.
    surplus,      ///< Its hook fired more often than static_graph recorded.
    written_off,  ///< The unused-parameter search marked it ready, and then it fired.
    repeated,     ///< It fired in two autograd runs of one reduction.
    cleared,      ///< It was used, but has no `.grad` when DDP reads it.
    wrong_layout, ///< Sparse where DDP expects dense, or the reverse.
    lazy,
    // The rest say why a gradient stays local.
    unregistered,
    bypassed,        ///< No forward of its wrapper led to this backward.
    no_sync,         ///< The last forward was not synchronized.
    after_reduction, ///< The reduction was already over.
    still_recording, ///< static_graph's first step never ended.
    assigned,
    recorded_unused, ///< static_graph saw no gradient for it on any rank in the first step.
    // Without DDP, how the ranks' collectives differ in it.
    gathered_by_some,
    reduced_by_some,
    misplaced, ///< Every rank sends it, but not in the same place.
  };
  Id parameter = kNone;
  Why why = Why::absent;
  Id event = kNone;         ///< The run or write at fault.
  Id forward = kNone;       ///< The wrapper's last forward before it, in the same step.
  Id segment = kNone;       ///< The node whose inner run fired the hook.
  Id earlier_event = kNone; ///< `event` and `segment` of its hook before this one.
  Id earlier_segment = kNone;
};

/// One entry in a rank's sequence of collectives, the job's own or DDP's, and of waits for them.
struct Exchange {
  enum class Kind : std::uint8_t {
    recorded,
    gradients,
    buffers,
    buckets, ///< The broadcast of their order.
    wait,
    join_begins,
    join_ends,
  };
  Kind kind = Kind::recorded;
  Collective call;
  Id event = kNone;
  int since = 0; ///< Of a wait for a recorded collective; kNone for the gradients of `call.group`.

  bool isMessage() const { return call.operation == "send" || call.operation == "recv"; }
  bool isForBuffers() const {
    return kind == Kind::buffers || call.purpose == Collective::Purpose::buffers;
  }
};

/// Why a backend, a GPU or torch itself does not take a call.
enum class Rejection : std::uint8_t {
  none,
  host_tensor,
  sparse_tensor,
  dtype,
  reduction,
  any_source,
  shared_gpu,
  absent_gpu,
  inputs_elsewhere,
  raised,
};

struct Failure {
  enum class Kind : std::uint8_t {
    unfinished_reduction,
    marked_twice,
    graph_changed,
    undefined_gradient,
    gradient_layout,
    internal_assert,
    refused,
    hang,
    collective_mismatch,
    silent_divergence,
    parted_replicas,
    rejected_call,
    mixed_parameters, ///< Collectives of one size meet, but carry different parameters.
  };
  Kind kind = Kind::refused;
  Id wrapper = 0;
  std::vector<Culprit> culprits;
  Id event = kNone;   ///< Where it is raised, if that is inside the step.
  Id forward = kNone; ///< The wrapper's last forward before that.

  int rank = 0;
  int other = 1; ///< For a hang or a mismatch, the rank that `rank` waits for or disagrees with.
  Rejection rejection = Rejection::none;
  /// Each rank's steps, from the start to the one that fails.
  std::vector<std::vector<Id>> witness;
  /// For a hang or a mismatch, what `rank` and `other` wait in; empty for one that has moved on.
  std::array<std::optional<Exchange>, 2> waiting;
  std::optional<Parting> parting;

  Id step() const { return witness.empty() ? kNone : witness.back()[rank]; }
};

const char *name(Failure::Kind kind);

} // namespace ddplint
