// Shows every symptom to the rules, and merges their diagnoses into one finding for each cause.
#pragma once

#include "report/report.h"
#include "rules/rule.h"

namespace ddplint {

std::vector<Finding> collectFindings(Evidence &evidence);

Place placeOf(const Graph &graph, Id stack, Pointer::Pick pick = Pointer::Pick::innermost);

} // namespace ddplint
