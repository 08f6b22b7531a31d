// Defines functions in place of libc's, for a library that is loaded with LD_PRELOAD.
#pragma once

#include <dlfcn.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.

/// The label gives it libc's symbol without a clash with libc's declaration.
#define REPLACE(Result, name, ...)                                                                 \
  extern "C" __attribute__((visibility("default")))                                                \
  Result replaced_##name(__VA_ARGS__) __asm__(#name);                                              \
  Result replaced_##name(__VA_ARGS__)

/// libc's own definition.
#define ORIGINAL(name)                                                                             \
  [] {                                                                                             \
    static const auto original =                                                                   \
        reinterpret_cast<decltype(&replaced_##name)>(dlsym(RTLD_NEXT, #name));                     \
    return original;                                                                               \
  }()

// NOLINTEND(bugprone-macro-parentheses)
