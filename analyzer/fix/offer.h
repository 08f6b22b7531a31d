// Tries the proposals for each finding, and keeps those that work.
#pragma once

#include "fix/fixer.h"
#include "fix/workspace.h"

#include <memory>

namespace ddplint {

/// The best fix with edits for one finding, where the options allow applying it.
struct Pick {
  std::size_t target = 0;
  Finding finding;
  Fix fix;
  Splices splices;
  Setting setting = Setting::plain;               ///< The job's, with the fix.
  std::shared_ptr<const AnalysedTarget> analysed; ///< The job with this fix alone.
};

/// Sets `Finding::fixes` in the targets at `indices`. When fixes are to be applied, a finding's
/// other proposals are not tried once it has a pick.
std::vector<Pick> offerFixes(std::vector<AnalysedTarget> &targets,
                             const std::vector<std::size_t> &indices, const FixOptions &options,
                             Workspace &workspace, const Analyser &analyse);

} // namespace ddplint
