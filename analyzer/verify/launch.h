// Hands runs to the user's Python, which starts the ranks.
#pragma once

#include "support/sandbox.h"
#include "verify/account.h"
#include "verify/plan.h"

namespace ddplint::verify {

struct LaunchOptions {
  std::string backend = "auto";
  int ranks = 0; ///< 0 leaves it to each target's launch.
  double stall_timeout = 10;
};

/// Makes the runs, which have one number of ranks, in order and each as a task of `sandbox`.
/// `python` runs ddplint.verify.
/// Throws InputError if one cannot be made.
std::vector<Account> launch(const std::vector<const RunPlan *> &runs, const LaunchOptions &options,
                            std::vector<std::string> python, Sandbox &sandbox);

} // namespace ddplint::verify
