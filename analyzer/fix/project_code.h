// The user's source files around a job, including those that the job never ran.
#pragma once

#include "fix/workspace.h"

namespace ddplint {

struct ProjectCode {
  /// The files that can get hold of the job's model: those that the job ran, whatever imports one
  /// of them, and whatever any of these imports.
  std::vector<const Source *> linked;
  /// Linked files that have no syntax tree, such as notebooks.
  std::vector<std::string> unparsed;
  /// The project's remaining files.
  std::vector<std::string> others;
  bool complete = true; ///< False if a part of the project could not be listed.

  /// The nodes of the linked files that pass `test`.
  std::vector<const Syntax *> find(Syntax::Test test) const;
  std::vector<const Syntax *> classesNamed(llvm::StringRef name) const;
};

/// `ran` are the user's files that the job runs.
ProjectCode readProjectCode(Workspace &workspace, const std::vector<const Source *> &ran);

} // namespace ddplint
