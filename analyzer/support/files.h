#pragma once

#include <filesystem>
#include <string>

namespace ddplint {

/// Throws InputError with the system's reason.
std::string readFile(const std::filesystem::path &path);

/// Writes aside and renames, so that a failure leaves what was there. Throws InputError.
void writeFile(const std::filesystem::path &path, std::string_view text);

} // namespace ddplint
