#include "replicas/paths.h"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace ddplint {

Paths::Paths(const Graph &graph) : graph_(graph) {
  std::map<Id, Id> arrivals;
  for (const Step &step : graph.steps) {
    const auto found = arrivals.find(step.before);
    previous_.push_back(found == arrivals.end() ? kNone : found->second);
    arrivals.try_emplace(step.after, previous_.size() - 1);
  }
}

Paths::Witness Paths::to(const Trail &trail) const {
  Witness witness;
  for (std::vector<Id> steps = trail.steps; !llvm::is_contained(steps, kNone);) {
    witness.push_back(steps);
    for (Id &step : steps)
      step = previous_[step];
  }
  std::reverse(witness.begin(), witness.end());
  return witness;
}

bool Paths::leadsTo(const Trail &earlier, const Trail &later) const {
  Id step = later.steps.front();
  while (step > earlier.steps.front())
    step = previous_[step];
  return step == earlier.steps.front();
}

bool Paths::isPossible(const Witness &witness) const {
  for (const std::vector<Id> &steps : witness)
    for (const Id step : steps)
      for (const Choice &choice : graph_.steps[step].choices) {
        const auto compares_the_same = [&](Id other) {
          return llvm::any_of(graph_.steps[other].choices, [&](const Choice &theirs) {
            return theirs.subject == choice.subject &&
                   siteOf(graph_, theirs.site) == siteOf(graph_, choice.site);
          });
        };
        if (choice.evidence == Choice::Evidence::forced &&
            (choice.subject.empty() || llvm::count_if(steps, compares_the_same) > 1))
          return false;
      }
  return true;
}

bool Paths::isContrived(const Witness &witness) const {
  for (const std::vector<Id> &steps : witness)
    for (const Id step : steps)
      for (const Choice &choice : graph_.steps[step].choices)
        if (choice.evidence == Choice::Evidence::steered ||
            choice.evidence == Choice::Evidence::forced)
          return true;
  return false;
}

bool Paths::hasJump(const Witness &witness) const {
  return llvm::any_of(witness, [&](const std::vector<Id> &steps) {
    return graph_.steps[steps.front()].skipped > 0;
  });
}

} // namespace ddplint
