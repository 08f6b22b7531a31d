// How a run differed from the user's own launch.
#pragma once

#include "verify/plan.h"

namespace ddplint::verify {

/// One clause for each difference.
std::vector<std::string> listDifferences(const RunPlan &run, const Account &account);

/// The difference that can explain why the prediction did not come true; empty if none can.
std::string whyNotComparable(const RunPlan &run, const Account &account);

} // namespace ddplint::verify
