// The two lists of "…did not receive grad for rank 2:". Both functions take the text after the
// colon.
#pragma once

#include "explain/log_facts.h"

#include <llvm/ADT/StringRef.h>

namespace ddplint::explain {

/// Fills `indices`, and sets `cut_short` if an ellipsis stands for some of them. DDP prints them in
/// ascending order, which tells the list from numbers that follow it and mends a number cut by a
/// wrap.
MissingGradients readIndices(llvm::StringRef text);

std::vector<std::string> readNames(llvm::StringRef text);

} // namespace ddplint::explain
