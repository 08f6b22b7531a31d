// Which hooks an autograd run fires, and in which order.
//
// A hook fires once in each run whose graph reaches its accumulator, whatever the values are.
// DDP's sink adds edges, since a backward through one output then reaches all the others, so the
// answer depends on the setting.
#pragma once

#include "graph/graph.h"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/BitVector.h>

namespace ddplint {

/// One thing that the reducer notices during a run.
struct Signal {
  enum class Kind : std::uint8_t { hook, run_begins, run_ends, sink, node };
  Kind kind = Kind::hook;
  Id parameter = kNone;
  bool defined = true;
  bool sparse = false;
  bool zero = false;  ///< Every path to the hook multiplies by 0, on whatever data.
  Id segment = kNone; ///< For a hook, the node whose inner run fired it.
  Id wrapper = kNone; ///< For a sink.
  Id node = kNone;    ///< For one of the watched nodes, which autograd now runs.
};

/// The signals of `run`, where `sinks` are the forwards whose outputs went through a sink.
std::vector<Signal> traceRun(const Execution &execution, const Run &run,
                             llvm::ArrayRef<const Forward *> sinks,
                             llvm::ArrayRef<Id> watched = {});

/// The parameters that `roots` reach in the outer graph; the result has `parameters` bits.
llvm::BitVector reachableParameters(const Execution &execution, llvm::ArrayRef<Id> roots,
                                    std::size_t parameters);

} // namespace ddplint
