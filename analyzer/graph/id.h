#pragma once

#include <cstdint>

namespace ddplint {

/// A position in one of the graph's tables.
using Id = std::int32_t;
inline constexpr Id kNone = -1;

} // namespace ddplint
