// Takes the findings that the user has accepted out of a report. Verdicts stay as they are.
#pragma once

#include "cli/project.h"
#include "config/baseline.h"

namespace ddplint {

/// Applies comments, `select` and `ignore`, and the baseline if there is one. Comments are read
/// from the edited copies in `overlay`, if the report comes from those.
void silenceFindings(TargetReport &report, const Selection &selection,
                     const std::optional<Baseline> &baseline, const std::string &overlay = "");

/// Adds the findings about comments that silence nothing. `sources` has the user's own files that
/// each of the project's targets ran.
void addStaleComments(const Project &project, const std::vector<std::vector<std::string>> &sources,
                      const std::optional<Baseline> &baseline, std::vector<TargetReport> &reports);

} // namespace ddplint
