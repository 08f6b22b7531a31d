// In which steps each parameter gets a gradient, without DDP's help.
#pragma once

#include "graph/graph.h"

#include <llvm/ADT/BitVector.h>

namespace ddplint {

/// How far a step can be trusted to occur. Each level includes those before it.
enum class Trust : std::uint8_t {
  real,     ///< Every choice in it is one that the job can really make.
  invented, ///< A test on a made-up value went another way than it first did.
  forced,   ///< A test was made to go a way that it was never seen to go.
};

enum class Gradient : std::uint8_t { always, sometimes, never, unknown };
const char *name(Gradient gradient);

struct Usage {
  std::vector<Trust> trust;           ///< By step.
  std::vector<llvm::BitVector> fired; ///< By execution: the parameters whose hook fires.
  std::vector<Gradient> gradient;     ///< By parameter, over the steps that are not forced.
};

Usage measureUsage(const Graph &graph);

} // namespace ddplint
