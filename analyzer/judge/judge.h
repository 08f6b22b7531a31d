// Drives the analysis of a graph: the verdicts, then the rules, and from both the report.
#pragma once

#include "report/report.h"

namespace ddplint {

/// Judges `graph` under every setting. `setting` is the one that the job is launched with; a
/// script has its own.
TargetReport buildReport(std::string target, const Graph &graph, Setting setting);
/// For a caller that needs the analysis too.
TargetReport buildReport(std::string target, const Analysis &analysis, Setting setting);

} // namespace ddplint
