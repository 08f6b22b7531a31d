// Changes to a file's mode, owner, times and extended attributes. Landlock refuses none of them,
// and they work even through a descriptor that is open only for reading.
#include "replace.h"
#include "view.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace ddplint::sandbox;

namespace {

constexpr int kHere = AT_FDCWD;

Place toChange(int at, const char *path, int flags = 0) {
  return forWriting({at, path, (flags & AT_SYMLINK_NOFOLLOW) == 0});
}

template <class... Rest> int changeAt(long call, const Place &place, Rest... rest) {
  return static_cast<int>(syscall(call, place.at(), place.path(), rest...));
}

template <class... Rest> int change(long call, const Place &place, Rest... rest) {
  return static_cast<int>(syscall(call, place.path(), rest...));
}

/// Changes a real file's private copy with `by_name`, and any other file with `by_descriptor`.
template <class ByName, class ByDescriptor>
int changeOpen(int descriptor, ByName by_name, ByDescriptor by_descriptor) {
  if (!isReal(descriptor))
    return static_cast<int>(by_descriptor());
  // If the job has moved or deleted it since, the change is dropped.
  return by_name(nameOf(descriptor).c_str()) == 0 || errno == ENOENT ? 0 : -1;
}

bool meansDescriptor(const char *path, int flags) {
  return path == nullptr || (*path == '\0' && (flags & AT_EMPTY_PATH) != 0);
}

} // namespace

REPLACE(int, fchownat, int at, const char *path, uid_t user, gid_t group, int flags) {
  if (!meansDescriptor(path, flags))
    return changeAt(SYS_fchownat, toChange(at, path, flags), user, group, flags);
  return changeOpen(
      at, [&](const char *name) { return replaced_fchownat(kHere, name, user, group, 0); },
      [&] { return syscall(SYS_fchownat, at, path, user, group, flags); });
}

REPLACE(int, utimensat, int at, const char *path, const void *times, int flags) {
  if (!meansDescriptor(path, flags))
    return changeAt(SYS_utimensat, toChange(at, path, flags), times, flags);
  return changeOpen(
      at, [&](const char *name) { return replaced_utimensat(kHere, name, times, 0); },
      [&] { return syscall(SYS_utimensat, at, path, times, flags); });
}

// clang-format off
REPLACE(int, fchmodat, int at, const char *p, mode_t mode, int flags) { const Place place = toChange(at, p, flags); return ORIGINAL(fchmodat)(place.at(), place.path(), mode, flags); }
REPLACE(int, chmod, const char *p, mode_t mode) { return replaced_fchmodat(kHere, p, mode, 0); }
REPLACE(int, lchmod, const char *p, mode_t mode) { return replaced_fchmodat(kHere, p, mode, AT_SYMLINK_NOFOLLOW); }
REPLACE(int, fchmod, int file, mode_t mode) { return changeOpen(file, [&](const char *p) { return replaced_chmod(p, mode); }, [&] { return syscall(SYS_fchmod, file, mode); }); }
REPLACE(int, chown, const char *p, uid_t u, gid_t g) { return replaced_fchownat(kHere, p, u, g, 0); }
REPLACE(int, lchown, const char *p, uid_t u, gid_t g) { return replaced_fchownat(kHere, p, u, g, AT_SYMLINK_NOFOLLOW); }
REPLACE(int, fchown, int file, uid_t u, gid_t g) { return replaced_fchownat(file, "", u, g, AT_EMPTY_PATH); }
REPLACE(int, futimens, int file, const void *times) { return replaced_utimensat(file, nullptr, times, 0); }
REPLACE(int, utime, const char *p, const void *times) { return ORIGINAL(utime)(toChange(kHere, p).path(), times); }
REPLACE(int, utimes, const char *p, const void *times) { return ORIGINAL(utimes)(toChange(kHere, p).path(), times); }
REPLACE(int, lutimes, const char *p, const void *times) { return ORIGINAL(lutimes)(toChange(kHere, p, AT_SYMLINK_NOFOLLOW).path(), times); }
REPLACE(int, futimes, int file, const void *times) { return changeOpen(file, [&](const char *p) { return replaced_utimes(p, times); }, [&] { return ORIGINAL(futimes)(file, times); }); }
REPLACE(int, futimesat, int at, const char *p, const void *times) { if (p == nullptr) return replaced_futimes(at, times); const Place place = toChange(at, p); return ORIGINAL(futimesat)(place.at(), place.path(), times); }
REPLACE(int, setxattr, const char *p, const char *key, const void *v, size_t size, int flags) { return change(SYS_setxattr, toChange(kHere, p), key, v, size, flags); }
REPLACE(int, lsetxattr, const char *p, const char *key, const void *v, size_t size, int flags) { return change(SYS_lsetxattr, toChange(kHere, p, AT_SYMLINK_NOFOLLOW), key, v, size, flags); }
REPLACE(int, fsetxattr, int file, const char *key, const void *v, size_t size, int flags) { return changeOpen(file, [&](const char *p) { return replaced_setxattr(p, key, v, size, flags); }, [&] { return syscall(SYS_fsetxattr, file, key, v, size, flags); }); }
REPLACE(int, removexattr, const char *p, const char *key) { return change(SYS_removexattr, toChange(kHere, p), key); }
REPLACE(int, lremovexattr, const char *p, const char *key) { return change(SYS_lremovexattr, toChange(kHere, p, AT_SYMLINK_NOFOLLOW), key); }
REPLACE(int, fremovexattr, int file, const char *key) { return changeOpen(file, [&](const char *p) { return replaced_removexattr(p, key); }, [&] { return syscall(SYS_fremovexattr, file, key); }); }
// clang-format on
