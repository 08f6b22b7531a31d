// Searches a project's source for lines that could reach a layer, whether or not they ran.
//
// Python has no types to go by, so the search goes by names and errs towards finding too much. A
// wrong find only costs the user a `--unsafe-fixes`; a miss could stop a layer from training.
#pragma once

#include "fix/subject.h"

namespace ddplint {

/// Why an edit may be wrong for a run that was not analysed, in words that follow "since".
using Doubt = std::optional<std::string>;

/// `node`'s file and line, followed by `what` it does.
std::string doubtAt(const Syntax &node, const std::string &what);

/// Set if some of the code that can get hold of the model could not be read.
Doubt findUnreadCode(const ProjectCode &code);

/// A line under `scope` that uses an attribute called `attribute`. `family` are the classes whose
/// `self` can be the attribute's owner.
Doubt findMention(const Syntax &scope, const std::string &attribute, const Names &family);
/// The same in the whole project, and also a string in a linked file that names the attribute.
Doubt findMention(const Subject &subject, const std::string &attribute, const Names &family);

/// A line that could come upon the layer with the dotted name `layer` without naming it, such as
/// `getattr(self, name)` or a loop over `children()`.
Doubt findReflection(const Subject &subject, const std::string &layer);

/// A call that hands the model to a library which could do anything with it. The model is followed
/// from the wrap, from instances of `classes`, and from the variables and attributes in `names`.
Doubt findHandover(const Subject &subject, const Names &classes, const Names &names);

} // namespace ddplint
