#pragma once

#include "graph/graph.h"

namespace ddplint {

/// Throws InputError unless every id points into its table and every start has a step.
/// The stages after it index freely.
void validate(const Graph &graph);

} // namespace ddplint
