// Keeps a program that is started with an environment of its own inside the sandbox.
#pragma once

#include <string>
#include <vector>

namespace ddplint::sandbox {

/// The given variables, with those that load and direct this library put back.
class ChildEnvironment {
public:
  explicit ChildEnvironment(char *const *given);
  ChildEnvironment(const ChildEnvironment &) = delete;
  ChildEnvironment &operator=(const ChildEnvironment &) = delete;

  char *const *variables() const { return variables_.data(); }

private:
  std::string preload_;
  std::string sandbox_;
  std::vector<char *> variables_;
};

} // namespace ddplint::sandbox
