// Picks a few runs of forward that between them show every way in which a gradient can be missing.
#pragma once

#include "torchscript/trace.h"

namespace ddplint::torchscript {

/// One way to call forward, such as with or without an Optional argument.
struct Configuration {
  /// These agree on every assumed fact, chosen so that as many parameters as possible get gradient.
  std::vector<Answers> runs;
  /// In these some fact differs from that of the first run, and it matters.
  std::vector<Answers> doubts;
};

struct Scenarios {
  Answers relevant; ///< The questions that decide whether a parameter gets gradient.
  std::vector<Configuration> configurations; ///< Empty if forward always raises.
};

/// `presences` are the conditions under which the parameters get gradient. The number of runs is
/// at most linear in theirs and in that of the questions. Throws TooComplex.
Scenarios pickScenarios(Trace &trace, const std::vector<Condition> &presences);

} // namespace ddplint::torchscript
