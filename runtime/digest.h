// The digest of a tensor, in code that the CPU and the kernel share.
//
// It is a sum modulo 2^64 of one hash for each element, so any split of the work gives the same
// result. A zero adds nothing, which makes a missing gradient equal to one of zeros.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define DDPLINT_ANYWHERE __host__ __device__ inline
#else
#define DDPLINT_ANYWHERE inline
#endif

namespace ddplint::runtime {

enum class Type : std::int32_t { float32, float16, bfloat16, float64 };

/// Densely packed elements, in the order in which they lie in memory.
struct Tensor {
  const void *data;
  std::uint64_t count;
  Type type;
};

/// All tensors are cut into one numbered row of chunks, so one launch covers them whatever their
/// sizes. A table has no empty tensor.
struct TableRow {
  Tensor tensor;
  std::uint64_t first_chunk;
};
constexpr std::uint64_t kChunkElements = 16384;

/// The finalizer of SplitMix64.
DDPLINT_ANYWHERE std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

template <class Bits, Bits kInfinity>
DDPLINT_ANYWHERE std::uint64_t digestElements(const void *data, std::uint64_t begin,
                                              std::uint64_t end, std::uint64_t stride) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1U;
  std::uint64_t sum = 0;
  for (std::uint64_t index = begin; index < end; index += stride) {
    const Bits bits = static_cast<const Bits *>(data)[index];
    const Bits magnitude = bits & kMagnitude;
    const std::uint64_t value = magnitude > kInfinity ? kMagnitude : bits; // Every NaN is alike.
    sum += magnitude == 0 ? 0 : mix(value + (index + 1) * 0x9e3779b97f4a7c15U);
  }
  return sum;
}

struct Share {
  std::size_t row;
  std::uint64_t sum;
};

/// What worker number `lane` of `lanes` adds to a row's digest, from one chunk.
DDPLINT_ANYWHERE Share digestShare(const TableRow *table, std::size_t rows, std::uint64_t chunk,
                                   unsigned lane, unsigned lanes) {
  std::size_t row = 0;
  for (std::size_t beyond = rows; beyond - row > 1;) {
    const std::size_t middle = row + (beyond - row) / 2;
    (table[middle].first_chunk <= chunk ? row : beyond) = middle;
  }
  const Tensor tensor = table[row].tensor;
  const std::uint64_t start = (chunk - table[row].first_chunk) * kChunkElements;
  const std::uint64_t end =
      tensor.count - start < kChunkElements ? tensor.count : start + kChunkElements;
  const std::uint64_t begin = start + lane;
  switch (tensor.type) {
  case Type::float16:
    return {row, digestElements<std::uint16_t, 0x7c00>(tensor.data, begin, end, lanes)};
  case Type::bfloat16:
    return {row, digestElements<std::uint16_t, 0x7f80>(tensor.data, begin, end, lanes)};
  case Type::float64:
    return {row, digestElements<std::uint64_t, 0x7ff0000000000000>(tensor.data, begin, end, lanes)};
  default:
    return {row, digestElements<std::uint32_t, 0x7f800000>(tensor.data, begin, end, lanes)};
  }
}

} // namespace ddplint::runtime
