// Applies one kind of fix to copies of the user's files.
#pragma once

#include "cli/project.h"
#include "fix/workspace.h"

namespace ddplint {

/// Turns each of `loaded` and `settings` into that of the job with the fix `name` applied to every
/// finding that offers it. The edited files live in `workspace`. A target without such a finding
/// gets an error.
void applyNamedFix(const std::string &name, const std::vector<ConfiguredTarget> &targets,
                   std::vector<LoadedTarget> &loaded, std::vector<Setting> &settings,
                   Workspace &workspace);

} // namespace ddplint
