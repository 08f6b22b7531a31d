// The two edits that are right for data, arguments and targets that the analysis did not see.
#pragma once

#include "fix/reach.h"

namespace ddplint {

/// Either the edit, or why there is no safe one.
struct SafeEdit {
  Splices splices;
  std::string doubt;
};

/// Freezes `names` right below the lines that create them, if no source could ever use them. There
/// the edit holds for every model that the code can build; above the wrap, other arguments may
/// bring a model that lacks the layer.
SafeEdit freezeDeadLayers(const Subject &subject, const Names &names);

/// Repeats above the wrap the statements with which the job freezes `names`, if every run executes
/// them before it uses the model, and no source could thaw a parameter.
SafeEdit repeatFreezeBeforeWrap(const Subject &subject, const Names &names);

} // namespace ddplint
