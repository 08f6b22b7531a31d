#pragma once

#include "explain/seen.h"

namespace ddplint::explain {

/// For an error of DDP's reducer or constructor.
Diagnosis diagnoseOwnError(const LogFacts &facts, const Seen &error);

} // namespace ddplint::explain
