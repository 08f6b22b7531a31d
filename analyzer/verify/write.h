// The report of `verify`. `verifications` has one entry for each of `reports`.
#pragma once

#include "verify/observation.h"

#include <iosfwd>

namespace ddplint::verify {

void writeFull(std::ostream &out, const std::vector<TargetReport> &reports,
               const std::vector<Verification> &verifications, bool colour);

/// That of `check`, with `observed` in each target.
void writeJson(std::ostream &out, const std::vector<TargetReport> &reports,
               const std::vector<Verification> &verifications);

} // namespace ddplint::verify
