// Compares which parameters the ranks' collectives carry.
#pragma once

#include "reducer/failure.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint {

/// The parameters that one rank's step gathers or reduces, and the other's never does.
/// It is empty if a rank sends none at all, since that is no choice among parameters.
std::vector<Culprit> oneSidedParameters(llvm::ArrayRef<Exchange> first,
                                        llvm::ArrayRef<Exchange> second);

} // namespace ddplint
