// How DDP divides a wrapper's gradients into buckets, each of which is one all-reduce.
// It follows compute_bucket_assignment_by_size in torch/csrc/distributed/c10d/reducer.cpp.
#pragma once

#include "graph/graph.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint {

/// In the order of their launch. Each lists positions in the wrapper's parameters.
using Buckets = std::vector<std::vector<Id>>;

Buckets singleBucket(const Wrapper &wrapper);
/// The constructor's: from the last parameter to the first, and of limited size only under find.
Buckets initialBuckets(const Graph &graph, const Wrapper &wrapper, bool find);
/// Those after the first reduction, in which the gradients came in `order`.
Buckets rebuiltBuckets(const Graph &graph, const Wrapper &wrapper, llvm::ArrayRef<Id> order);

/// Such as "bucket 2"; empty if there is only one.
std::string describeBucket(std::size_t index, std::size_t count);

/// Whether another collective can come between two buckets, so that their order matters.
bool canInterleaveBuckets(const Graph &graph);

} // namespace ddplint
