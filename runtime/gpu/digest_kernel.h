#pragma once

#include "digest.h"

#include <cuda_runtime_api.h>

namespace ddplint::runtime {

/// A block of this many threads takes one chunk.
constexpr unsigned kBlockThreads = 256;

/// Adds each row's digest to its entry of `digests`. Both pointers are to device memory.
cudaError_t launchDigest(const TableRow *table, std::size_t rows, unsigned chunks,
                         std::uint64_t *digests, cudaStream_t stream);

} // namespace ddplint::runtime
