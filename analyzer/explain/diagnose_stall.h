#pragma once

#include "explain/diagnosis.h"

namespace ddplint::explain {

/// Compares the ranks' collectives and fills in the message, the suspects, notes and help. A
/// timeout becomes a mismatch when the ranks wait in different collectives.
void diagnoseStall(const LogFacts &facts, Diagnosis &diagnosis);

} // namespace ddplint::explain
