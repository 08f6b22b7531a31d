// What each kind of gap means for a verdict.
#pragma once

#include "graph/graph.h"

namespace ddplint {

/// Why no verdict of this graph can be `ok`: each could hide a failure.
std::vector<Remark> limitsOf(const Graph &graph);

/// What the user should know beside the verdict.
std::vector<Remark> caveatsOf(const Graph &graph);

} // namespace ddplint
