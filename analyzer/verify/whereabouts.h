// Says what each rank raised, waits in, or is doing instead.
#pragma once

#include "verify/account.h"

namespace ddplint::verify {

/// As the run ended.
std::vector<Note> describeRank(const Account &account, std::size_t rank);

/// As the ranks first fell out of step; empty if they never did.
std::vector<Note> describeParting(const Account &account);

/// Such as "was killed by SIGKILL".
std::string describeDeath(const Death &death);

/// The line of an error that says the most, cut to a length that fits a report.
std::string headline(const std::string &message);

} // namespace ddplint::verify
