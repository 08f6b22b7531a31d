#pragma once

#include "cli/project.h"
#include "verify/launch.h"

namespace ddplint {

struct VerifyOptions {
  ProjectOptions project;
  verify::LaunchOptions launch;
  int steps = 8;
  bool all_settings = false;
  bool measure_find_unused = false;
  std::string fix;
  std::string output_format = "full";
};

/// Prints the report and returns the exit code.
int runVerify(const VerifyOptions &options);

} // namespace ddplint
