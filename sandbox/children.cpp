#include "children.h"

#include "replace.h"
#include "view.h"

#include <string_view>
#include <unistd.h>

namespace ddplint::sandbox {

ChildEnvironment::ChildEnvironment(char *const *given) {
  constexpr std::string_view kPreload = "LD_PRELOAD=";
  constexpr std::string_view kSandbox = "DDPLINT_SANDBOX=";
  const char *const own_folder = folder();
  std::string libraries;
  for (; given != nullptr && *given != nullptr; ++given)
    if (const std::string_view variable = *given; own_folder && variable.starts_with(kPreload))
      libraries = variable.substr(kPreload.size());
    else if (!own_folder || !variable.starts_with(kSandbox))
      variables_.push_back(*given);
  if (own_folder != nullptr) {
    if (const std::string own = std::string(own_folder) + "/libddplint_sandbox.so";
        libraries.find(own) == std::string::npos)
      libraries = own + " " + libraries;
    variables_.push_back(preload_.append(kPreload).append(libraries).data());
    variables_.push_back(sandbox_.append(kSandbox).append(own_folder).data());
  }
  variables_.push_back(nullptr);
}

} // namespace ddplint::sandbox

using ddplint::sandbox::ChildEnvironment;
using Words = char *const *;

// libc's variants reach its execve directly, past the replacement in paths.cpp.
// clang-format off
REPLACE(int, execv, const char *p, Words argv) { return execve(p, argv, environ); }
REPLACE(int, execvpe, const char *p, Words argv, Words env) { return ORIGINAL(execvpe)(p, argv, ChildEnvironment(env).variables()); }
REPLACE(int, execvp, const char *p, Words argv) { return replaced_execvpe(p, argv, environ); }
REPLACE(int, posix_spawn, pid_t *pid, const char *p, void *actions, void *flags, Words argv, Words env) { return ORIGINAL(posix_spawn)(pid, p, actions, flags, argv, ChildEnvironment(env).variables()); }
REPLACE(int, posix_spawnp, pid_t *pid, const char *p, void *actions, void *flags, Words argv, Words env) { return ORIGINAL(posix_spawnp)(pid, p, actions, flags, argv, ChildEnvironment(env).variables()); }
// clang-format on
