// Builds, caches and runs the program that reads archives with libtorch.
#pragma once

#include <filesystem>
#include <string>

namespace ddplint::torchscript {

/// The reader's JSON for `archive`, by the torch that `python` has. Throws InputError.
std::string runReader(const std::filesystem::path &archive, const std::string &python);

} // namespace ddplint::torchscript
