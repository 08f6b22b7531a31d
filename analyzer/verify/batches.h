// Compares the batches that real ranks gave to their models.
#pragma once

#include "verify/observation.h"

namespace ddplint::verify {

/// Sets `same_batches` and `repeated_batches`, and notes what they say of the report's warnings.
void compareBatches(const RunPlan &run, const Account &account, Observation &seen);

} // namespace ddplint::verify
