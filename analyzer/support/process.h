// Running other programs: the user's Python, the compiler and the archive reader.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ddplint {

struct ProcessResult {
  int status = 0;     ///< The exit code, or 128 plus the signal that ended it.
  std::string output; ///< The end of what it wrote to standard output and standard error.
};

/// Runs `command` to its end, with nothing on standard input. It does not outlive this process.
/// Throws InputError if it cannot be started.
ProcessResult runProcess(const std::vector<std::string> &command);

/// The interpreter that has the user's torch: `requested` if not empty, else $DDPLINT_PYTHON, else
/// the one beside this program, else `python3` on the path.
std::string findPython(const std::string &requested);

/// A private folder that is removed with this object.
class ScratchFolder {
public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;

  const std::filesystem::path &path() const { return path_; }

private:
  std::filesystem::path path_;
};

/// Not an InputError, so that it ends the command and not only one target.
struct StopRequested {};

/// From now on Ctrl-C ends the program with a message and exit code 2, or while `runProcess` waits,
/// ends the child and throws StopRequested.
void handleSignals();

} // namespace ddplint
