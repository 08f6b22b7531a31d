#pragma once

#include "explain/diagnosis.h"

namespace ddplint::explain {

/// Compares the ranks' Flight Recorder dumps, group by group. Empty if they show no fault.
std::optional<Diagnosis> diagnoseDumps(const LogFacts &facts);

/// Which ranks have a dump, and which are known to lack one. Empty if there is no dump.
std::string describeDumps(const LogFacts &facts);

} // namespace ddplint::explain
