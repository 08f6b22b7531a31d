// What a path is, in a line. The sandbox writes these for a script, and the cache compares them.
#pragma once

#include <filesystem>
#include <string>
#include <sys/stat.h>

namespace ddplint {

/// What a signature describes by inode, size and times, and not by its type alone.
enum class Detail { nothing, files, everything };

inline std::string describeStatus(const struct stat &status, Detail detail) {
  std::string text = std::to_string(status.st_mode & S_IFMT);
  const auto add = [&](auto number) { text.append(" ").append(std::to_string(number)); };
  if (detail == Detail::everything || (detail == Detail::files && S_ISREG(status.st_mode))) {
    add(status.st_ino);
    add(status.st_size);
    for (const timespec &time : {status.st_mtim, status.st_ctim})
      add(time.tv_sec * 1'000'000'000 + time.tv_nsec);
  }
  return text;
}

/// The path's type and, for a link, its text and what it leads to. Must equal `signature` in
/// python/ddplint/host/dependencies/signatures.py.
inline std::string signature(const std::string &path, Detail detail) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0)
    return "missing";
  std::string own = describeStatus(status, detail);
  if (!S_ISLNK(status.st_mode))
    return own;
  std::error_code error;
  return own + " " + std::filesystem::read_symlink(path, error).string() + " " +
         (stat(path.c_str(), &status) == 0 ? describeStatus(status, detail) : "missing");
}

} // namespace ddplint
