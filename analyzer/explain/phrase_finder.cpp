#include "explain/phrase_finder.h"

#include <cstring>
#include <utility>

namespace ddplint::explain {
namespace {

constexpr int kHashBits = 15;

std::uint32_t hashOfFourBytes(const char *bytes) {
  std::uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return (word * 0x9E3779B1U) >> (32 - kHashBits);
}

} // namespace

PhraseFinder::PhraseFinder(std::vector<std::string> phrases)
    : phrases_(std::move(phrases)), opens_a_phrase_(std::size_t{1} << kHashBits) {
  for (const std::string &phrase : phrases_)
    opens_a_phrase_[hashOfFourBytes(phrase.data())] = 1;
}

std::optional<PhraseFinder::Match> PhraseFinder::find(std::string_view text,
                                                      std::size_t from) const {
  const std::uint8_t *opens = opens_a_phrase_.data();
  for (std::size_t at = from; at + 4 <= text.size(); ++at) {
    if (!opens[hashOfFourBytes(text.data() + at)]) [[likely]]
      continue;
    for (std::size_t index = 0; index < phrases_.size(); ++index)
      if (phrases_[index][0] == text[at] && text.substr(at).starts_with(phrases_[index]))
        return Match{index, at, at + phrases_[index].size()};
  }
  return std::nullopt;
}

} // namespace ddplint::explain
