#pragma once

#include "report/report.h"

namespace ddplint {

/// Judges `graph` under every setting. `setting` is the one that the job is launched with; a
/// script has its own.
TargetReport buildReport(std::string target, const Graph &graph, Setting setting);

} // namespace ddplint
