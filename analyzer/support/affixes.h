// StringRef spells these `startswith` in LLVM 14 and `starts_with` in LLVM 19, and both must build.
#pragma once

#include <string_view>

namespace ddplint {

inline bool startsWith(std::string_view text, std::string_view prefix) {
  return text.starts_with(prefix);
}

inline bool endsWith(std::string_view text, std::string_view suffix) {
  return text.ends_with(suffix);
}

} // namespace ddplint
