// A fork that stands between ddplint and each program that it runs. It holds that program and all
// that it starts to the limits, and leaves none of them behind, even if ddplint itself is killed.
#pragma once

#include "support/process.h"

#include <csignal>
#include <sys/types.h>

namespace ddplint {

/// Nothing else sends it, so the process's parent can name the cause; see host/processes.py.
constexpr int kMemorySignal = SIGPWR;

struct Launch {
  char *const *arguments = nullptr;
  int output = -1;  ///< For the program's standard output and standard error.
  int failure = -1; ///< For the reason that the program could not start.
  pid_t parent = 0;
  ProcessLimits limits;
  ProcessSetup setup;
};

/// Call in a new fork. It exits with the program's status. SIGTERM makes it stop the program.
[[noreturn]] void becomeKeeper(const Launch &launch) noexcept;

} // namespace ddplint
