#include "state.h"

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace ddplint::sandbox {
namespace {

using PathBuffer = std::array<char, PATH_MAX>;

thread_local bool bypassing = false;
/// A fork keeps it, and a new program does not.
bool is_observed = false;

// Also run as the library loads, before the program can clear its environment. It must not
// allocate, since an allocator that is starting up may get here.
__attribute__((constructor)) char *currentView() {
  static PathBuffer kept = [] {
    PathBuffer path{};
    if (const char *given = std::getenv("DDPLINT_SANDBOX"))
      std::strncpy(path.data(), given, path.size() - 1);
    return path;
  }();
  return kept.data();
}

std::string markerOfMade(const Bypass &bypass, const std::string &what) {
  return bypass.view + "/made/" + std::to_string(std::hash<std::string>{}(what));
}

} // namespace

const char *folder() { return bypassing || *currentView() == '\0' ? nullptr : currentView(); }

Bypass::Bypass() : view(currentView()), root(view.substr(0, view.rfind('/'))), errno_(errno) {
  bypassing = true;
}

Bypass::~Bypass() {
  bypassing = false;
  errno = errno_;
}

void noteMade(const std::string &what) {
  const Bypass bypass;
  close(open(markerOfMade(bypass, what).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU));
}

bool wasMade(const std::string &what) {
  const Bypass bypass;
  return access(markerOfMade(bypass, what).c_str(), F_OK) == 0;
}

void noteLaunch() {
  if (is_observed)
    return;
  const Bypass bypass;
  const std::string marker = bypass.view + "/launch-" + std::to_string(getpid());
  close(open(marker.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU));
}

std::string textOf(const std::string &path) {
  PathBuffer text;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return "";
  const ssize_t size = read(descriptor, text.data(), text.size());
  close(descriptor);
  return size > 0 ? std::string(text.data(), size) : "";
}

std::string linkAt(const std::string &path) {
  PathBuffer text;
  const ssize_t size = readlink(path.c_str(), text.data(), text.size());
  return size > 0 ? std::string(text.data(), size) : "";
}

std::string nameOf(int descriptor) {
  return descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(descriptor);
}

int failWith(int error) { return error == 0 ? 0 : (errno = error, -1); }

// What python/ddplint/host/sandbox.py calls.
#pragma GCC visibility push(default)
extern "C" {

/// Switches the sandbox off or on for this thread; returns how it was.
int ddplint_sandbox_bypass(int off) { return static_cast<int>(std::exchange(bypassing, off != 0)); }

/// Moves this process, which must have one thread, to another view under the same root.
void ddplint_sandbox_enter(const char *view) { std::strncpy(currentView(), view, PATH_MAX - 1); }

const char *ddplint_sandbox_view() { return currentView(); }

void ddplint_sandbox_observe() { is_observed = true; }
}
#pragma GCC visibility pop

} // namespace ddplint::sandbox
