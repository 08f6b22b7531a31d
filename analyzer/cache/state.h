// Short descriptions of files, folders and variables, which change whenever those do.
#pragma once

#include "sandbox/signature.h"

#include <string>
#include <vector>

namespace ddplint {

/// The path's type and permissions, without its content.
std::string stateOfEntry(const std::string &path);

/// The same with the content, so that a mere `touch` or a fresh checkout changes nothing.
std::string stateOfFile(const std::string &path);

/// In the order that the system gives them, without `__pycache__`.
std::vector<std::string> namesIn(const std::string &folder);

/// The names, order and types of a folder's entries.
std::string stateOfListing(const std::string &folder);

/// Those of `names` that could change what an import finds.
std::string stateOfModules(std::vector<std::string> names);

/// The variables whose names start with one of `prefixes`, sorted.
std::string variablesStartingWith(const std::vector<std::string_view> &prefixes);

/// The host, the user and the processors, about which any job can ask.
std::string stateOfMachine();

/// The local date, as 2000-01-31.
std::string today();

std::string digest(std::string_view text);

} // namespace ddplint
