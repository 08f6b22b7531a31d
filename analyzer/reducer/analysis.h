// The verdict of each setting on a graph.
#pragma once

#include "flow/usage.h"
#include "reducer/failure.h"

namespace ddplint {

enum class Result : std::uint8_t { ok, may_fail, fails, unknown };
const char *name(Result result);

struct Verdict {
  Result result = Result::ok;
  std::vector<Failure> failures;
  /// Failures that need a branch which was never seen taken for real. They leave `result` alone.
  std::vector<Failure> doubtful;
  std::vector<Remark> limits; ///< Why the result is, or would have been, `unknown`.
};

struct Analysis {
  const Graph &graph;
  Usage usage;
  std::array<Verdict, kSettings.size()> verdicts;

  const Verdict &verdict(Setting setting) const {
    return verdicts.at(static_cast<std::size_t>(setting));
  }
};

/// The result refers to `graph`.
Analysis analyse(const Graph &graph);

} // namespace ddplint
