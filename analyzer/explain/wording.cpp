#include "explain/wording.h"

#include "explain/log_facts.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace ddplint::explain {

std::string ranges(const std::vector<int> &numbers) {
  std::vector<std::string> parts;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1)
      ++last;
    parts.push_back(std::to_string(numbers[first]));
    if (last > first)
      parts.back() += "-" + std::to_string(numbers[last]);
  }
  return llvm::join(parts, ", ");
}

std::string ranksInWords(std::vector<int> ranks) {
  std::erase(ranks, kUnknownRank);
  if (ranks.empty())
    return "a rank";
  return (ranks.size() == 1 ? "rank " : "ranks ") + ranges(ranks);
}

std::string someOf(const std::vector<std::string> &items) {
  constexpr std::size_t kMostShown = 8;
  const std::size_t shown = std::min(items.size(), kMostShown);
  const std::string text = llvm::join(items.begin(), items.begin() + shown, ", ");
  return shown == items.size() ? text
                               : text + " and " + std::to_string(items.size() - shown) + " more";
}

} // namespace ddplint::explain
