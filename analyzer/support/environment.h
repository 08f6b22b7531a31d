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

/// This process's variables, as NAME=VALUE and sorted, that a sandbox does not get. They describe
/// one terminal or one commit, and an answer that could depend on them would never be found in the
/// cache.
std::vector<std::string> passingVariables();

/// All the others, in one text.
std::string lastingVariables();

} // namespace ddplint
