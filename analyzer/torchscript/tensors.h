// Operators that take or return tensors: where gradient flows, and what aliases what.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

Results applyToTensors(Machine &machine, const Call &call);

/// A view of that part of a tensor, as `split` and `unbind` give.
Value pieceOf(Machine &machine, const Value &tensor, Term index);

Term sizeOf(Machine &machine, Id tensor, Term axis);

} // namespace ddplint::torchscript
