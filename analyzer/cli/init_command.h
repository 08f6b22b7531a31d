#pragma once

#include <string>
#include <vector>

namespace ddplint {

/// Adds `[tool.ddplint]` to the working folder's pyproject.toml. Without `targets`, it lists the
/// files below that define a job function.
int runInit(std::vector<std::string> targets);

} // namespace ddplint
