// Recognises common ways of writing PyTorch code in a syntax tree.
#pragma once

#include "fix/source.h"

namespace ddplint {

/// Whether `word` is one of the space-separated `words`.
bool isAmong(llvm::StringRef word, llvm::StringRef words);

bool isNamed(const Syntax &node, llvm::StringRef name);
/// Whether `node` is assigned to or deleted, and not read.
bool isStored(const Syntax &node);
/// The value in `target = value`, or its counterpart in `a, target = b, value`; else null.
const Syntax *valueAssignedTo(const Syntax &target);
const Syntax *enclosingClass(const Syntax &node);
/// Whether the file has `from PACKAGE... import name`.
bool importsFrom(const Source &source, llvm::StringRef package, llvm::StringRef name);

/// For `x.to(device).eval()` and the like, which return the module itself: `x`.
const Syntax &withoutMoves(const Syntax &expression);
/// Whether `call` makes one of the classes in `torch.nn`.
bool makesTorchLayer(const Syntax &call);
/// Whether `node` is the attribute in `x.requires_grad_(False)` or in `x.requires_grad = False`.
bool isFreeze(const Syntax &node);

/// Whether `use` of a layer or parameter does the same once that is frozen, and does not pass it
/// on: it initializes it, counts its elements, asks for its device, and so on.
bool ignoresFreezing(const Syntax &use);
/// Whether the result of `call`, such as `model.parameters()`, goes unfiltered to an optimizer or
/// to gradient clipping. Both skip a parameter that has no gradient.
bool goesToOptimizer(const Syntax &call);

} // namespace ddplint
