#pragma once

#include <string>
#include <vector>

namespace ddplint::explain {

/// Ascending numbers as `0, 4-51`.
std::string ranges(const std::vector<int> &numbers);
/// `rank 2`, `ranks 0-3`, or `a rank` if none is known.
std::string ranksInWords(std::vector<int> ranks);
/// The first few items and the number of the others.
std::string someOf(const std::vector<std::string> &items);

} // namespace ddplint::explain
