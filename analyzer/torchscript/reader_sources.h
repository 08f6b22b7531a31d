// Files that the build copies into the command; see cmake/torchscript.cmake.
#pragma once

#include <string_view>

namespace ddplint::torchscript {

extern const std::string_view kReaderSource; ///< reader/main.cpp
extern const std::string_view kProbeSource;  ///< python/ddplint/torch_build.py

} // namespace ddplint::torchscript
