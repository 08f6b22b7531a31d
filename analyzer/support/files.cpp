#include "support/files.h"

#include "support/error.h"
#include "support/watchdog.h"

#include <llvm/ADT/ScopeExit.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30;
constexpr mode_t kNewFileMode = 0666;

[[noreturn]] void cannot(const char *verb, const fs::path &path) {
  const std::string reason = std::strerror(errno);
  throw InputError(std::string("cannot ") + verb + " " + path.string() + ": " + reason);
}

/// Some file systems report a full disk only when the file is closed.
bool writeAndClose(int descriptor, std::string_view text) {
  const bool written = descriptor >= 0 && writeAll(descriptor, text);
  return descriptor >= 0 && close(descriptor) == 0 && written;
}

void writeAside(const fs::path &path, const fs::path &aside, std::string_view text) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && access(path.c_str(), W_OK) != 0) // Renaming would not respect it.
    cannot("write", path);
  const int descriptor =
      open(aside.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kNewFileMode);
  if (exists && descriptor >= 0) {
    // Only root may give a file away, and for anyone else it is usually theirs already.
    [[maybe_unused]] const int owned = fchown(descriptor, old.st_uid, old.st_gid);
    fchmod(descriptor, old.st_mode);
  }
  if (!writeAndClose(descriptor, text))
    cannot("write", path);
}

} // namespace

std::string readFile(const fs::path &path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    cannot("read", path);
  const auto closer = llvm::make_scope_exit([&] { close(descriptor); });
  const auto require_room = [&](std::size_t size) {
    if (size > kMaxFileBytes)
      throw InputError("cannot read " + path.string() + ": it is larger than the limit of " +
                       std::to_string(kMaxFileBytes >> 30) + " GiB");
  };
  std::string text;
  if (struct stat status{}; fstat(descriptor, &status) == 0) {
    require_room(status.st_size);
    text.reserve(status.st_size);
  }
  for (std::array<char, 1 << 16> buffer;;) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count == 0)
      return text;
    if (count < 0)
      cannot("read", path);
    require_room(text.size() + count); // A pipe or a device has no size to go by.
    text.append(buffer.data(), count);
  }
}

void writeFile(const fs::path &path, std::string_view text) {
  std::error_code error;
  if (!fs::is_other(path, error))
    writeFiles({{path, text}});
  else if (!writeAndClose(open(path.c_str(), O_WRONLY | O_CLOEXEC), text)) // A pipe or a device.
    cannot("write", path);
}

void writeFiles(const std::map<fs::path, std::string_view> &texts) {
  const auto lock = holdOffQuitting();
  std::vector<std::pair<fs::path, fs::path>> moves;
  const auto remover = llvm::make_scope_exit([&] {
    for (const auto &[aside, path] : moves)
      unlink(aside.c_str());
  });
  for (const auto &[name, text] : texts) {
    std::error_code error;
    const fs::path real = fs::canonical(name, error), &path = error ? name : real;
    moves.emplace_back(path.string() + "." + std::to_string(getpid()) + ".tmp", path);
    writeAside(name, moves.back().first, text);
  }
  for (const auto &[aside, path] : moves)
    if (std::rename(aside.c_str(), path.c_str()) != 0)
      cannot("write", path);
}

bool writeAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count >= 0)
      text.remove_prefix(count);
    else if (pollfd ready{descriptor, POLLOUT}; errno != EAGAIN || poll(&ready, 1, -1) < 0)
      return false; // EAGAIN only means that whoever shares the pipe has made it non-blocking.
  }
  return true;
}

} // namespace ddplint
