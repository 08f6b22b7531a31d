// Lines up two ranks' collectives.
#pragma once

#include "reducer/failure.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint {

/// The rank that has already started the one-time broadcast of the bucket order, or kNone.
/// It sits at the first forward after a reduction, which need not be in the same step on both.
using BucketLead = Id;

/// The hang or mismatch that the two sequences of one step end in, if any. Updates `lead`.
std::optional<Failure> compareExchanges(std::array<llvm::ArrayRef<Exchange>, kRanks> sequences,
                                        BucketLead &lead);

} // namespace ddplint
