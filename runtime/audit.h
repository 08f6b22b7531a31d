// Compares the ranks' gradients and hook counts, on a channel that the job does not use.
#pragma once

#include "device.h"

#include <vector>

namespace ddplint::runtime {

/// The bits of what the ranks found about one parameter in one step.
enum Finding : std::uint8_t { kDiffers = 1, kUnusedSomewhere = 2, kUnusedEverywhere = 4 };

/// In place of a count of hooks: this rank is not in the group that shares the parameter.
inline constexpr std::int64_t kOutsideGroup = -2;

class Audit {
public:
  explicit Audit(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  /// One digest for each tensor, from one launch. The other ranks take no part.
  std::vector<std::uint64_t> digest(std::span<const Tensor> tensors, void *stream);

  /// One all-reduce, so every rank has to call it, with its parameters in the same order.
  /// `hooks` says how often DDP's hook fired; it is negative where DDP has none.
  std::vector<std::uint8_t> compare(std::span<const std::uint64_t> digests,
                                    std::span<const std::int64_t> hooks);

private:
  std::unique_ptr<Device> device_;
};

} // namespace ddplint::runtime
