#pragma once

#include "cli/project.h"
#include "fix/fixer.h"

namespace ddplint {

/// Makes a target's report as `check` shows it. Findings that it leaves out are not fixed.
using Judge = std::function<TargetReport(const LoadedTarget &, const Selection &, Setting)>;

/// Loads each trial's target again, with its edited files.
std::vector<LoadedTarget> loadTrials(const std::vector<ConfiguredTarget> &targets,
                                     const std::vector<Trial> &trials);

/// Does what `--show-fixes`, `--diff` and `--fix` ask for, and updates `reports`, which has one
/// entry for each of `loaded` and of the project's targets. Returns the patch for `--diff`.
std::string fixReports(std::vector<LoadedTarget> loaded, std::vector<TargetReport> &reports,
                       const Project &project, const FixOptions &options, const Judge &judge);

/// Prints the patch and returns the exit code of `--diff`.
int printPatch(const std::string &patch, const std::vector<TargetReport> &reports);

} // namespace ddplint
