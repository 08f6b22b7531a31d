// Every instruction that is neither control flow nor a call.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

Results applyOperator(Machine &machine, const Call &call);

Value attributeOf(Machine &machine, const Value &object, const std::string &name);

} // namespace ddplint::torchscript
