// What the graph knows about a job that shares out its model or its gradients without DDP.
#pragma once

#include <cstdint>
#include <vector>

namespace ddplint {

/// What makes one model of the ranks' copies. Only DDP has a reducer for the engine to model: the
/// others ran their own code during capture, and are judged by the collectives that it issued.
enum class Strategy : std::uint8_t { ddp, fsdp1, fsdp2, zero0, zero1, zero2, zero3, by_hand };

/// The spelling in reports and files.
const char *name(Strategy strategy);

/// The elements of a collective's input that hold one parameter's values or its gradient.
struct Portion {
  std::int32_t parameter = -1;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The job treats a sharded parameter as if it were whole, or a sum as if it were a rank's own
/// part.
struct ShardUse {
  enum class Kind : std::uint8_t {
    stale_update, ///< An optimizer holds the tensors that sharding has replaced.
    local_scale,  ///< A gradient is scaled by a number that comes from this rank's shards alone.
    unreduced, ///< An optimizer steps while FSDP2 still holds a gradient that it has not reduced.
    resummed,  ///< An all-reduce sums a gradient that still holds an earlier one's sum.
  };
  Kind kind = Kind::stale_update;
  std::vector<std::int32_t> parameters;
  std::int32_t stack = -1;
  /// The stack that made the stale optimizer, turned the reduction off, or made the first sum.
  std::int32_t origin = -1;
};

} // namespace ddplint
