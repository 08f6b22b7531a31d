// Undoes what launchers, terminals and web pages do to a line of a log.
#pragma once

#include "explain/log_facts.h"

#include <string>
#include <string_view>
#include <vector>

namespace ddplint::explain {

struct LogLine {
  std::string text;
  /// Names the process that wrote it. Empty if the line has no prefix.
  std::string writer;
  int rank = kUnknownRank;
  /// Slurm's task numbers and torchrun's `[default1]:` are ranks only in the simplest set-ups.
  bool rank_is_certain = false;
  std::int64_t number = 0;
};

/// Appends what `raw` holds to `lines`, without colours, markup, progress bars and prefixes. That
/// is several lines if ranks wrote over each other or the line breaks were escaped.
void cleanLine(std::string_view raw, std::int64_t number, std::vector<LogLine> &lines);

} // namespace ddplint::explain
