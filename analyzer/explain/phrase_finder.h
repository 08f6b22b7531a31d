#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ddplint::explain {

/// Looks for many fixed phrases in one pass, at the cost of one table look-up per byte.
class PhraseFinder {
public:
  struct Match {
    std::size_t phrase; ///< Its position in the constructor's list.
    std::size_t begin;
    std::size_t end;
  };

  /// Every phrase has at least four bytes.
  explicit PhraseFinder(std::vector<std::string> phrases);

  /// The first match that begins at or after `from`.
  std::optional<Match> find(std::string_view text, std::size_t from = 0) const;

private:
  std::vector<std::string> phrases_;
  std::vector<std::uint8_t> opens_a_phrase_; ///< By the hash of four bytes.
};

} // namespace ddplint::explain
