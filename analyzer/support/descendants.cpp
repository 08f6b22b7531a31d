#include "support/descendants.h"

#include <llvm/ADT/StringRef.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ddplint {
namespace {

/// 0 if the process is gone.
pid_t parentOf(pid_t process) {
  std::string status; // PID (NAME) STATE PARENT ...
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status, '\0');
  pid_t parent = 0;
  llvm::StringRef(status).rsplit(')').second.substr(3).split(' ').first.getAsInteger(10, parent);
  return parent;
}

} // namespace

Descendants::Descendants() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

bool Descendants::isBelow(pid_t process) {
  if (const auto found = known_.find(process); found != known_.end())
    return found->second;
  // A parent that has just ended says nothing, and the process then has a new one.
  for (pid_t parent = parentOf(process), asked = 0; parent != asked; parent = parentOf(process))
    if (asked = parent; parent == getpid() || (parent != 0 && isBelow(parent)))
      return known_[process] = true;
  return known_[process] = false;
}

std::vector<pid_t> Descendants::list() {
  std::vector<pid_t> below;
  std::map<pid_t, bool> present; // The id of a process that is gone may be used again.
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error))
    if (pid_t process = 0;
        !llvm::StringRef(entry->path().filename().native()).getAsInteger(10, process) &&
        (present[process] = isBelow(process)))
      below.push_back(process);
  known_ = std::move(present);
  return below;
}

void Descendants::killAll() {
  for (;;) {
    pid_t ended = 0;
    while ((ended = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (ended < 0) // No child is left.
      return;
    known_.clear();
    bool any_killed = false;
    for (const pid_t process : list())
      any_killed |= kill(process, SIGKILL) == 0;
    if (!any_killed) // What is left has become another user's.
      return;
    usleep(1000);
  }
}

} // namespace ddplint
