// Shared memory and named semaphores. POSIX's are files in /dev/shm, which libc opens past the
// replacements in paths.cpp, so they are opened here, through the view.
#include "replace.h"
#include "state.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/ipc.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace ddplint::sandbox;

namespace {

std::string fileOf(const char *name, const char *prefix = "") {
  return std::string("/dev/shm/") + prefix + (name + std::strspn(name, "/"));
}

/// A System V key may be used only if the job made its object. `get` takes the flags.
template <class Get> int getOwn(const char *kind, key_t key, int flags, Get get) {
  const std::string what = kind + std::to_string(key);
  if (folder() == nullptr || key == IPC_PRIVATE || wasMade(what))
    return get(flags);
  if ((flags & IPC_CREAT) == 0)
    return failWith(ENOENT);
  const int made = get(flags | IPC_EXCL);
  if (made >= 0)
    noteMade(what);
  return made;
}

} // namespace

REPLACE(sem_t *, sem_open, const char *name, int flags, mode_t mode, unsigned value) {
  const int file =
      open(fileOf(name, "sem.").c_str(), (flags & (O_CREAT | O_EXCL)) | O_RDWR | O_CLOEXEC, mode);
  if (file < 0)
    return SEM_FAILED;
  flock(file, LOCK_EX); // Whoever comes first gives it its value.
  sem_t first{};
  const bool is_ready =
      lseek(file, 0, SEEK_END) > 0 ||
      (sem_init(&first, 1, value) == 0 && write(file, &first, sizeof first) == sizeof first);
  flock(file, LOCK_UN);
  void *const shared =
      is_ready ? mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
               : MAP_FAILED;
  close(file);
  return shared == MAP_FAILED ? SEM_FAILED : static_cast<sem_t *>(shared);
}

// clang-format off
REPLACE(int, sem_close, sem_t *semaphore) { return munmap(semaphore, sizeof(sem_t)); }
REPLACE(int, sem_unlink, const char *name) { return unlink(fileOf(name, "sem.").c_str()); }
REPLACE(int, shm_open, const char *name, int flags, mode_t mode) { return open(fileOf(name).c_str(), flags | O_NOFOLLOW | O_CLOEXEC, mode); }
REPLACE(int, shm_unlink, const char *name) { return unlink(fileOf(name).c_str()); }
REPLACE(int, shmget, key_t key, size_t size, int flags) { return getOwn("memory ", key, flags, [&](int how) { return ORIGINAL(shmget)(key, size, how); }); }
REPLACE(int, semget, key_t key, int count, int flags) { return getOwn("semaphores ", key, flags, [&](int how) { return ORIGINAL(semget)(key, count, how); }); }
REPLACE(int, msgget, key_t key, int flags) { return getOwn("queue ", key, flags, [&](int how) { return ORIGINAL(msgget)(key, how); }); }
// clang-format on
