// Runs the ranks' reducers over the sequences of steps that can occur, breadth first.
#pragma once

#include "flow/usage.h"
#include "reducer/failure.h"

namespace ddplint {

struct SearchResult {
  /// Each adds a parameter, a reason or a place that those before it lack. Shortest first.
  std::vector<Failure> failures;
  bool avoidable = false; ///< Whether it fails, or when, depends on the run.
  bool gave_up = false;
};

/// Considers only the steps whose trust is `weakest` or better.
SearchResult searchFailures(const Graph &graph, const Usage &usage, Setting setting, Trust weakest);

} // namespace ddplint
