// All that an audit needs from the hardware. Both operations throw std::runtime_error.
#pragma once

#include "ddplint_runtime.h"
#include "digest.h"

#include <memory>
#include <span>

namespace ddplint::runtime {

class Device {
public:
  virtual ~Device() = default;

  /// Fills one digest for each row, after the work that is already in the CUDA stream `stream`.
  virtual void digest(std::span<const TableRow> table, std::uint64_t chunks, void *stream,
                      std::span<std::uint64_t> digests) = 0;

  /// Replaces each value with the largest that any rank holds there.
  virtual void maxReduce(std::span<std::int64_t> values) = 0;
};

std::unique_ptr<Device> openCpu(ddplint_max_reduce reduce);

} // namespace ddplint::runtime
