// Finds the branch that makes two groups of steps differ, and what that branch depends on.
#pragma once

#include "rules/rule.h"
#include "rules/variation.h"

namespace ddplint {

struct Condition {
  Id branch = kNone;             ///< A stack; kNone if no branch tells the groups apart.
  const Choice *cause = nullptr; ///< What varies; it may be the test itself or a draw before it.
  double probability = -1;       ///< Of the outcomes that lead into the first group; -1 if unknown.
  Branch::Kind kind = Branch::Kind::test;
  Id compared_at = kNone; ///< The stack that sets a draw against its threshold.
  Id own_branch = kNone;  ///< The best in the user's own code, which may be what a library follows.
};

class ConditionFinder {
public:
  explicit ConditionFinder(const Graph &graph) : graph_(graph) {}

  /// `near` is a stack that the branch is likely to control, such as the use that it skips.
  /// `also_near` is where the second group is instead.
  const Condition &find(const std::vector<Id> &these, const std::vector<Id> &others, Id near,
                        Id also_near = kNone);

private:
  const Graph &graph_;
  std::optional<Variation> variation_; ///< Most jobs never ask.
  std::map<std::tuple<Id, Id, std::vector<Id>, std::vector<Id>>, Condition> found_;
};

/// Whether it stands for a loop whose length differs by rank.
bool isLoopLength(const Choice &choice);

/// Such as "depends on a random draw: about 1 step in 4".
std::string describe(const Condition &condition);

/// The note that points at the source of the variation, if that is on another line.
std::vector<Pointer> sourceNotes(const Graph &graph, const Condition &condition);

} // namespace ddplint
