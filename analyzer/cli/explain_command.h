#pragma once

#include "cli/project.h"

namespace ddplint {

struct ExplainOptions {
  std::string log;
  ProjectOptions project; ///< With one target or none.
  std::string output_format = "full";
};

/// Returns 0, or 1 if the target does not account for the log. Throws InputError if the log has
/// nothing to explain or the target cannot be analysed.
int runExplain(const ExplainOptions &options);

} // namespace ddplint
