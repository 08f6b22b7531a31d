// Judges an edit by the reports from before and after it.
#pragma once

#include "report/report.h"

namespace ddplint {

/// Whether the job can still be analysed as fully, has no new error, and trains all that it did.
/// A parameter that lacked a gradient before is no news, even if another failure hid it.
bool doesNoHarm(const TargetReport &before, const TargetReport &after);

/// Whether `finding` of `before` is gone in `after`, at no harm.
bool cures(const Finding &finding, const TargetReport &before, const TargetReport &after);

} // namespace ddplint
