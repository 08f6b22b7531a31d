// What this program's surroundings say: its variables, and where it and its files are.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ddplint {

/// Empty if the variable is not set.
std::string environmentValue(const char *name);

/// The folder that holds this program.
std::filesystem::path programFolder();

/// Where CMake installs our shared libraries, and where it builds them.
std::vector<std::string> libraryFolders();

/// ddplint's folder in the user's cache; empty if the user has none.
std::filesystem::path userCacheFolder();

} // namespace ddplint
