#pragma once

#include "cli/project.h"

namespace ddplint {

/// Draws the one target into `output`, whose extension picks the format. Findings do not make it
/// fail.
int runGraph(const ProjectOptions &options, const std::string &output);

} // namespace ddplint
