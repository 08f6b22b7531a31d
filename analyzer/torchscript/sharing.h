// Lets changes that cannot affect each other share runs, so that n independent branches cost a
// fixed number of runs and not n.
#pragma once

#include "torchscript/conditions.h"

namespace ddplint::torchscript {

/// The questions that a run answers otherwise than the baseline does.
using Flips = std::vector<unsigned>;

/// Runs within `scope` that make each of `changes` to `baseline`. Two changes share a run only if
/// none of `presences` depends on both, and each is also made in a run without the other. So the
/// runs that lack a gradient still tell which change took it.
std::vector<Flips> shareRuns(const Conditions &conditions, llvm::ArrayRef<Condition> presences,
                             Condition scope, const Answers &baseline,
                             llvm::ArrayRef<Flips> changes);

Answers flipped(Answers answers, const Flips &flips);

} // namespace ddplint::torchscript
