// Plays the ranks' collectives of one step into the ledger, each rank as far as it can get.
#pragma once

#include "reducer/failure.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint {

/// For each rank, the calls that a step left without a partner and that may still find one: those
/// that are asynchronous, and the broadcast of the bucket order, which need not come in the same
/// step on all ranks. `since` counts the collectives that the rank has issued after each.
using OpenCalls = std::vector<std::vector<Exchange>>;

/// The hang or mismatch that the sequences end in, if any. Updates `open`.
std::optional<Failure> matchExchanges(const Graph &graph,
                                      llvm::ArrayRef<llvm::ArrayRef<Exchange>> sequences,
                                      OpenCalls &open, bool is_last_step);

/// All that another rank can notice of a sequence. Equal texts are matched alike.
std::string describeForPeers(llvm::ArrayRef<Exchange> sequence);

} // namespace ddplint
