// Control flow and calls.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

/// Runs a function on the machine's path. Empty if it raises on all of that path.
std::optional<Results> callFunction(Machine &machine, Id function,
                                    const std::vector<Value> &arguments);

} // namespace ddplint::torchscript
