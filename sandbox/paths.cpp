// libc's functions that take a path, sent through the view. Each ends in a system call of its own,
// since libc's older variants cannot be looked up by name.
#include "replace.h"
#include "view.h"

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace ddplint::sandbox;

namespace {

constexpr int kHere = AT_FDCWD;

template <class... Rest> int callAt(long call, const Place &place, Rest... rest) {
  return static_cast<int>(syscall(call, place.at(), place.path(), rest...));
}

template <class... Rest> long callOn(long call, const Place &place, Rest... rest) {
  return syscall(call, place.path(), rest...);
}

bool follows(int flags) { return (flags & AT_SYMLINK_NOFOLLOW) == 0; }

int openAt(int at, const char *path, int flags, mode_t mode) {
  return callAt(SYS_openat, forOpening(at, path, flags), flags, mode);
}

Place forStream(const char *path, const char *mode) {
  if (std::strchr(mode, 'x') != nullptr)
    return forCreating({kHere, path});
  const bool writes = std::strpbrk(mode, "wa+") != nullptr;
  return writes ? forWriting({kHere, path}, mode[0] != 'w') : forReading({kHere, path});
}

int statAt(int at, const char *path, void *status, int flags) {
  const Place place = forReading({at, path, follows(flags)});
  const int result = callAt(SYS_newfstatat, place, status, flags);
  // Python looks for a new module only in a directory whose time has changed.
  if (result == 0 && place.changed().tv_sec != 0)
    static_cast<struct stat *>(status)->st_mtim = place.changed();
  return result;
}

int removeAt(int at, const char *path, int flags) {
  if (folder() == nullptr)
    return static_cast<int>(syscall(SYS_unlinkat, at, path, flags));
  return failWith(remove({at, path, false}, (flags & AT_REMOVEDIR) != 0));
}

int renameAt(int from_at, const char *from, int to_at, const char *to, unsigned flags) {
  if (folder() == nullptr)
    return static_cast<int>(syscall(SYS_renameat2, from_at, from, to_at, to, flags));
  return failWith(rename({from_at, from, false}, {to_at, to, false}, flags));
}

int hardLinkAt(int from_at, const char *from, int to_at, const char *to, int flags) {
  if (folder() == nullptr)
    return static_cast<int>(syscall(SYS_linkat, from_at, from, to_at, to, flags));
  return failWith(link({from_at, from, (flags & AT_SYMLINK_FOLLOW) != 0}, {to_at, to, false}));
}

int symlinkAt(const char *text, int at, const char *path) {
  const Place place = forCreating({at, path});
  return static_cast<int>(syscall(SYS_symlinkat, text, place.at(), place.path()));
}

/// libc fills in the end of `pattern`, so that end is copied back.
template <class Make> auto makeTemporary(char *pattern, Make make) {
  std::string path = forWriting({kHere, pattern}).path();
  const auto result = make(path.data());
  const char *slash = std::strrchr(pattern, '/');
  char *name = slash != nullptr ? pattern + (slash - pattern) + 1 : pattern;
  path.copy(name, std::strlen(name), path.size() - std::strlen(name));
  return result;
}

/// By name alone, dlsym can give an old version that cannot allocate its result.
char *originalRealpath(const char *path, char *buffer) {
  static const auto original =
      reinterpret_cast<char *(*)(const char *, char *)>(dlsym(RTLD_NEXT, "realpath"));
  std::array<char, PATH_MAX> own{};
  char *found = original(path, buffer != nullptr ? buffer : own.data());
  return found != nullptr && buffer == nullptr ? strdup(found) : found;
}

char *resolve(const char *path, char *buffer) {
  const std::string found = canonical({kHere, path});
  if (*path == '\0' || found.empty() || found.size() >= PATH_MAX)
    return failWith(ENOENT), nullptr;
  if (buffer == nullptr)
    return strdup(found.c_str());
  return static_cast<char *>(std::memcpy(buffer, found.c_str(), found.size() + 1));
}

/// The kernel's name for a working directory that the job made is its place in the private tree.
char *workingDirectory(char *buffer, size_t size) {
  const std::string path = canonical({kHere, "."});
  if (path.empty() || (size != 0 && path.size() >= size))
    return failWith(path.empty() ? ENOENT : ERANGE), nullptr;
  if (buffer == nullptr)
    buffer = static_cast<char *>(std::malloc(std::max(size, path.size() + 1)));
  return static_cast<char *>(std::memcpy(buffer, path.c_str(), path.size() + 1));
}

bool isInPrivateDirectory() {
  if (folder() == nullptr)
    return false;
  const Bypass bypass;
  return linkAt(nameOf(kHere)).starts_with(bypass.view + "/files/");
}

} // namespace

// clang-format off
REPLACE(int, open, const char *p, int flags, mode_t mode) { return openAt(kHere, p, flags, mode); }
REPLACE(int, open64, const char *p, int flags, mode_t mode) { return openAt(kHere, p, flags, mode); }
REPLACE(int, __open_2, const char *p, int flags) { return openAt(kHere, p, flags, 0); }
REPLACE(int, __open64_2, const char *p, int flags) { return openAt(kHere, p, flags, 0); }
REPLACE(int, openat, int at, const char *p, int flags, mode_t mode) { return openAt(at, p, flags, mode); }
REPLACE(int, openat64, int at, const char *p, int flags, mode_t mode) { return openAt(at, p, flags, mode); }
REPLACE(int, __openat_2, int at, const char *p, int flags) { return openAt(at, p, flags, 0); }
REPLACE(int, __openat64_2, int at, const char *p, int flags) { return openAt(at, p, flags, 0); }
REPLACE(int, creat, const char *p, mode_t mode) { return openAt(kHere, p, O_WRONLY | O_CREAT | O_TRUNC, mode); }
REPLACE(int, creat64, const char *p, mode_t mode) { return replaced_creat(p, mode); }
REPLACE(FILE *, fopen, const char *p, const char *mode) { return ORIGINAL(fopen)(forStream(p, mode).path(), mode); }
REPLACE(FILE *, fopen64, const char *p, const char *mode) { return replaced_fopen(p, mode); }
REPLACE(FILE *, freopen, const char *p, const char *mode, FILE *f) { return ORIGINAL(freopen)(forStream(p, mode).path(), mode, f); }
REPLACE(FILE *, freopen64, const char *p, const char *mode, FILE *f) { return replaced_freopen(p, mode, f); }
REPLACE(void *, opendir, const char *p) { return ORIGINAL(opendir)(forReading({kHere, p}).path()); }

REPLACE(int, stat, const char *p, void *s) { return statAt(kHere, p, s, 0); }
REPLACE(int, stat64, const char *p, void *s) { return statAt(kHere, p, s, 0); }
REPLACE(int, lstat, const char *p, void *s) { return statAt(kHere, p, s, AT_SYMLINK_NOFOLLOW); }
REPLACE(int, lstat64, const char *p, void *s) { return replaced_lstat(p, s); }
REPLACE(int, fstatat, int at, const char *p, void *s, int flags) { return statAt(at, p, s, flags); }
REPLACE(int, fstatat64, int at, const char *p, void *s, int flags) { return statAt(at, p, s, flags); }
REPLACE(int, __xstat, int, const char *p, void *s) { return statAt(kHere, p, s, 0); }
REPLACE(int, __xstat64, int, const char *p, void *s) { return statAt(kHere, p, s, 0); }
REPLACE(int, __lxstat, int, const char *p, void *s) { return replaced_lstat(p, s); }
REPLACE(int, __lxstat64, int, const char *p, void *s) { return replaced_lstat(p, s); }
REPLACE(int, __fxstatat, int, int at, const char *p, void *s, int flags) { return statAt(at, p, s, flags); }
REPLACE(int, __fxstatat64, int, int at, const char *p, void *s, int flags) { return statAt(at, p, s, flags); }
REPLACE(int, statx, int at, const char *p, int flags, unsigned mask, void *s) { return callAt(SYS_statx, forReading({at, p, follows(flags)}), flags, mask, s); }
REPLACE(int, statvfs, const char *p, void *s) { return ORIGINAL(statvfs)(forReading({kHere, p}).path(), s); }
REPLACE(int, statvfs64, const char *p, void *s) { return replaced_statvfs(p, s); }
REPLACE(int, faccessat, int at, const char *p, int mode, int flags) { return callAt(SYS_faccessat, forReading({at, p, follows(flags)}), mode); }
REPLACE(int, access, const char *p, int mode) { return replaced_faccessat(kHere, p, mode, 0); }
REPLACE(int, eaccess, const char *p, int mode) { return replaced_access(p, mode); }
REPLACE(int, euidaccess, const char *p, int mode) { return replaced_access(p, mode); }
REPLACE(long, readlinkat, int at, const char *p, char *to, size_t size) { return callAt(SYS_readlinkat, forReading({at, p, false}), to, size); }
REPLACE(long, readlink, const char *p, char *to, size_t size) { return replaced_readlinkat(kHere, p, to, size); }
REPLACE(char *, realpath, const char *p, char *to) { return folder() != nullptr && p != nullptr ? resolve(p, to) : originalRealpath(p, to); }
REPLACE(long, chdir, const char *p) { return callOn(SYS_chdir, forReading({kHere, p})); }
REPLACE(char *, getcwd, char *to, size_t size) { return isInPrivateDirectory() ? workingDirectory(to, size) : ORIGINAL(getcwd)(to, size); }
REPLACE(char *, __getcwd_chk, char *to, size_t size, size_t) { return replaced_getcwd(to, size); }
REPLACE(char *, __realpath_chk, const char *p, char *to, size_t) { return replaced_realpath(p, to); }
REPLACE(char *, canonicalize_file_name, const char *p) { return replaced_realpath(p, nullptr); }
REPLACE(long, __readlink_chk, const char *p, char *to, size_t size, size_t) { return replaced_readlink(p, to, size); }
REPLACE(long, __readlinkat_chk, int at, const char *p, char *to, size_t size, size_t) { return replaced_readlinkat(at, p, to, size); }
REPLACE(long, statfs, const char *p, void *s) { return callOn(SYS_statfs, forReading({kHere, p}), s); }
REPLACE(long, statfs64, const char *p, void *s) { return replaced_statfs(p, s); }
REPLACE(long, pathconf, const char *p, int name) { return ORIGINAL(pathconf)(forReading({kHere, p}).path(), name); }
REPLACE(long, getxattr, const char *p, const char *key, void *to, size_t size) { return callOn(SYS_getxattr, forReading({kHere, p}), key, to, size); }
REPLACE(long, listxattr, const char *p, char *to, size_t size) { return callOn(SYS_listxattr, forReading({kHere, p}), to, size); }
REPLACE(long, lgetxattr, const char *p, const char *key, void *to, size_t size) { return callOn(SYS_lgetxattr, forReading({kHere, p, false}), key, to, size); }
REPLACE(long, llistxattr, const char *p, char *to, size_t size) { return callOn(SYS_llistxattr, forReading({kHere, p, false}), to, size); }

REPLACE(int, mkdirat, int at, const char *p, mode_t mode) { return callAt(SYS_mkdirat, forCreating({at, p}), mode); }
REPLACE(int, mkdir, const char *p, mode_t mode) { return replaced_mkdirat(kHere, p, mode); }
REPLACE(int, mknodat, int at, const char *p, mode_t mode, dev_t device) { return callAt(SYS_mknodat, forCreating({at, p}), mode, device); }
REPLACE(int, mknod, const char *p, mode_t mode, dev_t device) { return replaced_mknodat(kHere, p, mode, device); }
REPLACE(int, mkfifoat, int at, const char *p, mode_t mode) { return replaced_mknodat(at, p, mode | S_IFIFO, 0); }
REPLACE(int, mkfifo, const char *p, mode_t mode) { return replaced_mkfifoat(kHere, p, mode); }
REPLACE(int, unlinkat, int at, const char *p, int flags) { return removeAt(at, p, flags); }
REPLACE(int, unlink, const char *p) { return removeAt(kHere, p, 0); }
REPLACE(int, rmdir, const char *p) { return removeAt(kHere, p, AT_REMOVEDIR); }
REPLACE(int, remove, const char *p) { return removeAt(kHere, p, 0) == 0 ? 0 : errno == EISDIR ? replaced_rmdir(p) : -1; }
REPLACE(int, rename, const char *from, const char *to) { return renameAt(kHere, from, kHere, to, 0); }
REPLACE(int, renameat, int a, const char *from, int b, const char *to) { return renameAt(a, from, b, to, 0); }
REPLACE(int, renameat2, int a, const char *from, int b, const char *to, unsigned flags) { return renameAt(a, from, b, to, flags); }
REPLACE(int, link, const char *from, const char *to) { return hardLinkAt(kHere, from, kHere, to, 0); }
REPLACE(int, linkat, int a, const char *from, int b, const char *to, int flags) { return hardLinkAt(a, from, b, to, flags); }
REPLACE(int, symlink, const char *text, const char *p) { return symlinkAt(text, kHere, p); }
REPLACE(int, symlinkat, const char *text, int at, const char *p) { return symlinkAt(text, at, p); }
REPLACE(long, truncate, const char *p, off_t size) { return callOn(SYS_truncate, forWriting({kHere, p}, size != 0), size); }
REPLACE(long, truncate64, const char *p, off_t size) { return replaced_truncate(p, size); }

REPLACE(int, mkostemps, char *p, int suffix, int flags) { return makeTemporary(p, [&](char *path) { return ORIGINAL(mkostemps)(path, suffix, flags); }); }
REPLACE(int, mkostemp, char *p, int flags) { return replaced_mkostemps(p, 0, flags); }
REPLACE(int, mkostemp64, char *p, int flags) { return replaced_mkostemps(p, 0, flags); }
REPLACE(int, mkstemps, char *p, int suffix) { return replaced_mkostemps(p, suffix, 0); }
REPLACE(int, mkstemp, char *p) { return replaced_mkostemps(p, 0, 0); }
REPLACE(int, mkstemp64, char *p) { return replaced_mkostemps(p, 0, 0); }
REPLACE(int, mkstemps64, char *p, int suffix) { return replaced_mkostemps(p, suffix, 0); }
REPLACE(int, mkostemps64, char *p, int suffix, int flags) { return replaced_mkostemps(p, suffix, flags); }
REPLACE(FILE *, tmpfile, void) { return fdopen(memfd_create("tmpfile", 0), "w+"); }
REPLACE(FILE *, tmpfile64, void) { return replaced_tmpfile(); }
REPLACE(char *, mkdtemp, char *p) { return makeTemporary(p, ORIGINAL(mkdtemp)) != nullptr ? p : nullptr; }
// clang-format on
