// What torch's operators do, by name: without `aten::`, and without the mark of an in-place form.
//
// Gradient flows from every tensor argument to every tensor result, except as listed here. A zero
// gradient still fires DDP's hook, so `round`, `sign` and the like are no exceptions.
// tests/torchscript/test_operators.py compares these lists with autograd.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace ddplint::torchscript::operators {

using llvm::StringRef;

bool returnsBooleans(StringRef name);
/// Whether that one of the operator's `count` results holds integers.
bool returnsIntegers(StringRef name, std::size_t result, std::size_t count);
/// Its floating results have no gradient.
bool detaches(StringRef name);
bool detachesResult(StringRef name, std::size_t result);
/// No gradient goes to that argument, which may lend only its shape or dtype.
bool ignores(StringRef name, StringRef argument);

/// Its result has the same elements as its first argument, and starts with the same one.
bool keepsElements(StringRef name);
/// Its result has the shape of its first argument, whatever the others are.
bool keepsShape(StringRef name);
bool reduces(StringRef name);
/// The length of its result depends on the values of its argument.
bool selectsByValue(StringRef name);
bool drawsAtRandom(StringRef name);
bool neverNegative(StringRef name);

} // namespace ddplint::torchscript::operators
