#pragma once

#include "explain/log_facts.h"
#include "explain/passage.h"

#include <optional>

namespace ddplint::explain {

/// A known phrase at one place in a log, with the means to read what stands around it.
struct Mention {
  const Passage *passage;
  std::size_t begin;
  std::size_t end;
  const std::string *file;
  LogFacts *facts;

  const LogLine &line() const { return passage->lineAt(begin); }
  /// Squeezed text on either side of the phrase.
  llvm::StringRef before(std::size_t length) const;
  llvm::StringRef after(std::size_t length) const;

  /// The rank of a line's prefix, or else of c10d's own `[PG 0 Rank 3]`.
  int rank() const;
  /// Records the symptom, quoting the clause around the phrase.
  void sight(Symptom symptom, int rank) const;
  void sight(Symptom symptom, int rank, llvm::StringRef quote) const;
  /// Records an error whose wording says what it means.
  void sight(const Meaning &meaning) const;
};

/// The number that follows the first `label` in squeezed text.
std::optional<std::int64_t> numberAfter(llvm::StringRef text, llvm::StringRef label = "");
/// The number that `text` starts with, if it can be a rank.
int leadingRank(llvm::StringRef text);
int trailingRank(llvm::StringRef text);

} // namespace ddplint::explain
