// Writes out the executions and steps of a trace.
#pragma once

#include "torchscript/locations.h"

namespace ddplint::torchscript {

/// `counts` says for each of the trace's results whether it is part of the loss.
/// The graph's parameters must be the trace's. Throws TooComplex.
void addExecutions(Trace &trace, const std::vector<bool> &counts, const std::string &buffers,
                   Locations &locations, Graph &graph);

} // namespace ddplint::torchscript
