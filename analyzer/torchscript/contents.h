// What can be said of the values and sizes that a tensor operator returns. Only the tests in
// `if` and `while` need them.
#pragma once

#include "torchscript/machine.h"

namespace ddplint::torchscript {

/// In each, `name` is that of the operator's out-of-place form.
Term resultContent(Machine &machine, const Call &call, llvm::StringRef name, std::size_t result);
/// Fills in `tensor`'s dtype, sizes, width and extent.
void describeResult(Machine &machine, const Call &call, llvm::StringRef name, std::size_t result,
                    Tensor &tensor);

/// The tensor that `value` is on every path, or null.
const Tensor *onlyTensor(const Machine &machine, const Value *value);

} // namespace ddplint::torchscript
