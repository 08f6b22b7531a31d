// Tells a TorchScript archive from the files that are mistaken for one, without loading any.
#pragma once

#include <filesystem>

namespace ddplint::torchscript {

/// Throws InputError, saying what the file is instead, unless it looks like a whole archive.
void requireArchive(const std::filesystem::path &path);

} // namespace ddplint::torchscript
