// Changes to the bytes of source files.
#pragma once

#include "fix/source.h"
#include "report/report.h"

#include <map>

namespace ddplint {

struct Splice {
  const Source *source = nullptr;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::string text;

  bool operator==(const Splice &) const = default;
};

/// Insertions at one place keep their order.
using Splices = std::vector<Splice>;
/// The contents of files, by path.
using Texts = std::map<std::string, std::string>;

/// Adds those of `more` that `splices` lacks. If one overlaps, adds none and returns false.
bool merge(Splices &splices, const Splices &more);

/// The new contents of each file that is changed.
Texts applySplices(const Splices &splices);

/// Sorted, and with neighbours joined.
std::vector<Edit> toEdits(const Splices &splices);

/// The lines that are changed or added, as they will read, without their common indentation.
std::string changedLines(const Splices &splices);

} // namespace ddplint
