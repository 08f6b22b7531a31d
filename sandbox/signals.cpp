// Lets a sandboxed process signal only the processes of its own command.
#include "replace.h"
#include "state.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <unistd.h>

using namespace ddplint::sandbox;

namespace {

pid_t numberAt(const char *text) { return static_cast<pid_t>(std::strtol(text, nullptr, 10)); }

/// 0 if the process is gone.
pid_t parentOf(pid_t process) {
  const std::string status = textOf("/proc/" + std::to_string(process) + "/stat");
  const std::size_t name_end = status.rfind(')'); // PID (NAME) STATE PARENT ...
  return name_end == std::string::npos ? 0 : numberAt(&status[name_end + sizeof ") S"]);
}

bool isBelow(pid_t process, pid_t keeper) {
  if (process == getpid())
    return true;
  // A parent that has just ended says nothing, and the process then has a new one.
  for (pid_t parent = parentOf(process), asked = 0; parent != asked; parent = parentOf(process))
    if (asked = parent; parent != 0 && (parent == keeper || isBelow(parent, keeper)))
      return true;
  return false;
}

/// `target` is as for `kill`. One that does not exist is let through, for the kernel to say so.
bool isForeign(pid_t target) {
  if (target == -1)
    return true;
  const Bypass bypass;
  const pid_t keeper = numberAt(textOf(bypass.root + "/keeper").c_str());
  // The keeper starts a process group, so no group has members on both sides.
  if (target == 0 || isBelow(std::abs(target), keeper))
    return false;
  if (target > 0)
    return parentOf(target) != 0 || getpgid(target) >= 0;
  std::error_code error;
  for (std::filesystem::directory_iterator at("/proc", error), end; at != end; at.increment(error))
    if (const pid_t member = numberAt(at->path().filename().c_str());
        member > 0 && getpgid(member) == -target && isBelow(member, keeper))
      return false;
  return kill(target, 0) == 0 || errno != ESRCH;
}

/// Signal 0 only asks whether the target exists.
bool isRefused(pid_t target, int number) {
  return folder() != nullptr && number != 0 && isForeign(target);
}

} // namespace

// clang-format off
REPLACE(int, kill, pid_t target, int number) { return isRefused(target, number) ? failWith(EPERM) : ORIGINAL(kill)(target, number); }
REPLACE(int, killpg, pid_t group, int number) { return group < 0 ? failWith(EINVAL) : replaced_kill(-group, number); }
REPLACE(int, sigqueue, pid_t target, int number, sigval value) { return isRefused(target, number) ? failWith(EPERM) : ORIGINAL(sigqueue)(target, number, value); }
REPLACE(int, tgkill, pid_t target, pid_t thread, int number) { return isRefused(target, number) ? failWith(EPERM) : ORIGINAL(tgkill)(target, thread, number); }
// clang-format on
