// Finds the parameters that dead code would have used, so that a report can show the guard.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

/// `block` belongs to the call that `inside` describes, and the machine's place is its guard.
/// Only the block's own registers are written.
void noteMentions(Machine &machine, Place inside, const Block &block,
                  std::vector<Value> &registers);

} // namespace ddplint::torchscript
