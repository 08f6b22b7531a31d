// Hands runs to the user's Python, which starts the ranks.
#pragma once

#include "verify/account.h"
#include "verify/plan.h"

#include <filesystem>

namespace ddplint::verify {

struct LaunchOptions {
  std::string backend = "auto";
  int ranks = kRanks;
  double stall_timeout = 10;
};

/// Makes the runs in order, with `folder` for their files. `python` runs ddplint.verify.
/// Throws InputError if none can be made.
std::vector<Account> launch(const std::vector<const RunPlan *> &runs, const LaunchOptions &options,
                            std::vector<std::string> python, const std::filesystem::path &folder);

/// The file that appears in the folder once a run is over.
std::filesystem::path accountFile(const std::filesystem::path &folder, std::size_t run);

} // namespace ddplint::verify
