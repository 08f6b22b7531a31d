// Short descriptions of files, folders and variables, which change whenever those do.
#pragma once

#include <string>
#include <vector>

namespace ddplint {

/// What a signature describes by inode, size and times, and not by its type alone.
enum class Detail { nothing, files, everything };

/// The path's type and, for a link, its text and what it leads to. Must equal `signature` in
/// python/ddplint/host/dependencies/signatures.py.
std::string signature(const std::string &path, Detail detail);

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

std::string digest(std::string_view text);

} // namespace ddplint
