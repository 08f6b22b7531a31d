// Compares which parameters the ranks' collectives carry. A backend sees only sizes, so it adds up
// the gradients of two different parameters as readily as those of one.
#pragma once

#include "reducer/failure.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint {

/// The parameters that lie where another one does in the other call, which has the same size.
std::vector<Culprit> mixedParameters(const Collective &first, const Collective &second);

/// The parameters that one rank's step gathers or reduces, and the other's never does.
/// It is empty if a rank sends none at all, since that is no choice among parameters.
std::vector<Culprit> oneSidedParameters(llvm::ArrayRef<Exchange> first,
                                        llvm::ArrayRef<Exchange> second);

} // namespace ddplint
