#pragma once

#include <cstddef>
#include <string_view>

namespace ddplint {

/// A column in bytes as one in characters, which is what GitHub and SARIF count. A byte order mark
/// does not count. A line that is not UTF-8 is taken to have one byte for each.
std::size_t characterColumn(std::string_view line, int byte_column);

} // namespace ddplint
