#include "explain/passage.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace ddplint::explain {
namespace {

bool survivesSqueezing(char c) {
  return c > ' ' && c <= '~' && c != '`' && c != '\'' && c != '"' && c != '_' && c != '*' &&
         c != '\\';
}

} // namespace

std::string squeeze(llvm::StringRef text) {
  std::string squeezed;
  for (const char c : text)
    if (survivesSqueezing(c))
      squeezed += llvm::toLower(c);
  return squeezed;
}

void Passage::append(const LogLine &line) {
  lines_.push_back(&line);
  line_starts_.push_back(squeezed_.size());
  std::uint32_t origin = text_.size();
  for (const char c : line.text) {
    if (survivesSqueezing(c)) {
      squeezed_ += llvm::toLower(c);
      origins_.push_back(origin);
    }
    ++origin;
  }
  text_ += line.text;
  text_ += '\n';
}

const LogLine &Passage::lineAt(std::size_t position) const {
  const auto next = std::upper_bound(line_starts_.begin(), line_starts_.end(), position);
  return *lines_[next - line_starts_.begin() - 1];
}

llvm::StringRef Passage::textBefore(std::size_t position) const {
  return llvm::StringRef(text_).take_front(origins_[position]);
}

llvm::StringRef Passage::textFrom(std::size_t position) const {
  return llvm::StringRef(text_).substr(origins_[position]);
}

llvm::StringRef Passage::textAfter(std::size_t end) const { return textFrom(end - 1).drop_front(); }

} // namespace ddplint::explain
