// In which steps each branch went each way, and each choice had each outcome.
#pragma once

#include "graph/graph.h"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/BitVector.h>

#include <map>

namespace ddplint {

using StepSet = llvm::BitVector;

/// Two sets of steps to tell apart. A step may be in both.
class StepGroups {
public:
  StepGroups(const Graph &graph, llvm::ArrayRef<Id> these, llvm::ArrayRef<Id> others);

  /// Whether each group has one of `steps`.
  std::array<bool, 2> meet(const StepSet &steps) const {
    return {sets_[0].anyCommon(steps), sets_[1].anyCommon(steps)};
  }
  bool meetsAny(const StepSet &steps) const { return meet(steps) != std::array{false, false}; }
  bool has(std::size_t side, Id step) const { return sets_.at(side)[step]; }

private:
  std::array<StepSet, 2> sets_;
};

/// Built once, so that a question about a site does not cost a walk through every step.
struct Variation {
  explicit Variation(const Graph &graph);

  struct Test {
    Id stack = kNone;
    const Frame *site = nullptr;
    const Branch *branch = nullptr;          ///< From any one step.
    std::map<int, StepSet> taken, not_taken; ///< By how often it went that way.
    StepSet line_varies;                     ///< The steps that make a choice on its line.
  };
  struct Source {
    Id stack = kNone;
    const Frame *site = nullptr; ///< May be null.
    std::map<std::string_view, StepSet> outcomes;
    std::vector<std::pair<Id, const Choice *>> choices; ///< With their steps, in order.
  };

  /// Both are sorted by stack.
  std::vector<Test> tests;
  std::vector<Source> sources;
};

} // namespace ddplint
