#pragma once

#include "graph/graph.h"

namespace ddplint {

/// Gives a graph that was read from format 1 the meaning that it had there.
void migrateFromFormat1(Graph &graph);

} // namespace ddplint
