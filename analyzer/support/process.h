// Running other programs: the user's Python, the compiler and the archive reader.
#pragma once

#include "support/watchdog.h"

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace ddplint {

struct ProcessResult {
  int status = 0;     ///< The exit code, or 128 plus the signal that ended it.
  std::string output; ///< The end of what it wrote to standard output and standard error.
};

/// Past one of these the program is killed, and its output ends with the reason.
struct ProcessLimits {
  double seconds = 1800;
  std::size_t processes = 4096;
};

/// What a program gets beyond this one's own surroundings.
struct ProcessSetup {
  std::vector<std::string> variables; ///< Each as NAME=VALUE.
  std::function<void()> before_start; ///< Runs in the program's process, just before it does.
};

/// Runs `command` to its end, with nothing on standard input and within memoryLimit(). Nothing that
/// it starts outlives it or this process. Throws InputError if it cannot be started.
ProcessResult runProcess(const std::vector<std::string> &command, const ProcessLimits &limits = {},
                         const ProcessSetup &setup = {});

/// The interpreter that has the user's torch: `requested` if not empty, else $DDPLINT_PYTHON, else
/// the one beside this program, else `python3` on the path.
std::string findPython(const std::string &requested);

/// A private folder that is removed with this object. Throws InputError if none can be written.
class ScratchFolder {
public:
  ScratchFolder();

  const std::filesystem::path &path() const { return path_; }

  /// Throws InputError if its disk is full. Whatever a program left in it is then not to be
  /// trusted.
  void requireRoom() const;

private:
  std::filesystem::path path_;
  std::optional<Cleanup> removal_;
};

} // namespace ddplint
