#pragma once

#include "cli/project.h"
#include "cli/targets.h"
#include "fix/fixer.h"

namespace ddplint {

struct CheckOptions {
  ProjectOptions project;
  FixOptions fix;
  std::string output_format = "full";
  std::string save_graph;
  bool write_baseline = false;
  bool exit_zero = false;
  bool watch = false; ///< Check again after each save, until Ctrl-C.
};

/// Prints the report and returns the exit code.
int runCheck(const CheckOptions &options);

/// Whether standard output should get colour: NO_COLOR, then FORCE_COLOR, then the terminal.
bool wantsColour();

} // namespace ddplint
