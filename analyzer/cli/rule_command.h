#pragma once

#include <string>

namespace ddplint {

/// Prints the page of the rule `name`, or a line for each rule if `name` is empty.
int runRule(const std::string &name);

/// Empty if the rule has no page.
std::string_view rulePage(std::string_view rule);

} // namespace ddplint
