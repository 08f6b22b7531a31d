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
  /// The seconds count only once this is false. It is asked in another process.
  std::function<bool()> is_waiting = [] { return false; };
};

/// What a program gets beyond this one's own surroundings.
struct ProcessSetup {
  std::vector<std::string> variables; ///< Each as NAME=VALUE.
  std::function<void()> before_start; ///< Runs in the program's process, just before it does.
};

/// A running program, with nothing on standard input and within memoryLimit(). Nothing that it
/// starts outlives it, this object or this process.
class Process {
public:
  Process(const std::vector<std::string> &command, const ProcessLimits &limits,
          const ProcessSetup &setup);
  ~Process();
  Process(const Process &) = delete;
  Process &operator=(const Process &) = delete;

  /// Waits for its end. Throws InputError if it could not be started.
  ProcessResult finish();

private:
  std::string name_;
  std::string reason_; ///< Why it could not be started.
  int output_ = -1;
  int failure_ = -1;
  int status_ = 0;
  std::optional<Cleanup> reaping_;
};

/// Runs a Process to its end.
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
