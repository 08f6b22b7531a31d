#include "reducer/portions.h"

#include <algorithm>
#include <set>

namespace ddplint {
namespace {

std::set<Id> carried(llvm::ArrayRef<Exchange> sequence, bool gathered) {
  std::set<Id> parameters;
  for (const Exchange &exchange : sequence)
    if ((exchange.call.operation == "all_gather") == gathered)
      for (const Portion &portion : exchange.call.carries)
        parameters.insert(portion.parameter);
  return parameters;
}

} // namespace

std::vector<Culprit> oneSidedParameters(llvm::ArrayRef<Exchange> first,
                                        llvm::ArrayRef<Exchange> second) {
  std::vector<Culprit> culprits;
  std::set<Id> blamed;
  for (const bool gathered : {true, false}) {
    const std::set<Id> mine = carried(first, gathered);
    const std::set<Id> theirs = carried(second, gathered);
    std::vector<Id> one_sided;
    if (!mine.empty() && !theirs.empty())
      std::ranges::set_symmetric_difference(mine, theirs, std::back_inserter(one_sided));
    for (const Id parameter : one_sided)
      if (blamed.insert(parameter).second)
        culprits.push_back(
            {parameter, gathered ? Culprit::Why::gathered_by_some : Culprit::Why::reduced_by_some});
  }
  return culprits;
}

} // namespace ddplint
