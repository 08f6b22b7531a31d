#include "gpu/digest_kernel.h"

namespace ddplint::runtime {
namespace {

constexpr unsigned kWarpThreads = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;
static_assert(kBlockThreads % kWarpThreads == 0);

__global__ void digestKernel(const TableRow *table, std::size_t rows, unsigned long long *digests) {
  const Share share = digestShare(table, rows, blockIdx.x, threadIdx.x, kBlockThreads);
  unsigned long long sum = share.sum;
  for (unsigned distance = kWarpThreads / 2; distance > 0; distance /= 2)
    sum += __shfl_down_sync(kWholeWarp, sum, distance);
  if (threadIdx.x % kWarpThreads == 0 && sum != 0)
    atomicAdd(&digests[share.row], sum);
}

} // namespace

cudaError_t launchDigest(const TableRow *table, std::size_t rows, unsigned chunks,
                         std::uint64_t *digests, cudaStream_t stream) {
  static_assert(sizeof(unsigned long long) == sizeof(std::uint64_t));
  cudaGetLastError(); // Clears what an earlier call left.
  digestKernel<<<chunks, kBlockThreads, 0, stream>>>(
      table, rows, reinterpret_cast<unsigned long long *>(digests));
  return cudaGetLastError();
}

} // namespace ddplint::runtime
