#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace ddplint {

/// Throws InputError with the system's reason, or if the file is larger than docs/limits.md allows.
std::string readFile(const std::filesystem::path &path);

/// Writes aside and renames, so that a failure leaves what was there. A link is followed, and a
/// file keeps its mode and owner. Throws InputError.
void writeFile(const std::filesystem::path &path, std::string_view text);

/// As writeFile, but no file is replaced until every one is written. Ctrl-C waits for it.
void writeFiles(const std::map<std::filesystem::path, std::string_view> &texts);

/// Returns false, with errno set, if not all of it was written.
bool writeAll(int descriptor, std::string_view text);

} // namespace ddplint
