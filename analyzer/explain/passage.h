#pragma once

#include "explain/log_line.h"

#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <string>
#include <vector>

namespace ddplint::explain {

/// `text` in lower case, without spaces, quotes, underscores and asterisks. A phrase in this form
/// is found however it was wrapped, even inside a word, and whatever Markdown took for emphasis.
std::string squeeze(llvm::StringRef text);

/// The lines that one process wrote, joined. Positions count in the squeezed text.
class Passage {
public:
  /// `line` must outlive the passage.
  void append(const LogLine &line);

  llvm::StringRef squeezed() const { return squeezed_; }
  const LogLine &lineAt(std::size_t position) const;
  /// The text as it was written, with its line breaks.
  llvm::StringRef textBefore(std::size_t position) const;
  llvm::StringRef textFrom(std::size_t position) const;
  /// Like textFrom(end), but with the spaces that follow the character before `end`.
  llvm::StringRef textAfter(std::size_t end) const;

private:
  std::string text_;
  std::string squeezed_;
  std::vector<std::uint32_t> origins_; ///< Where each squeezed character is in `text_`.
  std::vector<const LogLine *> lines_;
  std::vector<std::size_t> line_starts_;
};

} // namespace ddplint::explain
