// Judges an edit by the reports from before and after it.
#pragma once

#include "report/report.h"

namespace ddplint {

/// Whether the job can still be analysed as fully, has no new error, and trains all that it did.
/// An error about a parameter that already lacked a gradient is not new: another failure hid it.
bool doesNoHarm(const TargetReport &before, const TargetReport &after);

/// Whether `finding` of `before` is gone in `after`, and doesNoHarm holds.
bool cures(const Finding &finding, const TargetReport &before, const TargetReport &after);

} // namespace ddplint
