// Lists, tuples and dicts whose entries are each present under a condition.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

/// Empty if `call` is no operation on a container.
std::optional<Results> applyToContainer(Machine &machine, const Call &call);

/// The element at a position or under a key, or all that it could be.
Value elementOf(Machine &machine, const Value &container, Term index);

/// Whether `index` picks one element on each path. An unknown fact, such as the counter of a loop
/// over an input, is taken to visit them all.
bool picksOne(const Machine &machine, Term index);

} // namespace ddplint::torchscript
