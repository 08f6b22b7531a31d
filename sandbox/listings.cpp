// Directory listings that show what the job has made, and hide what it has deleted.
#include "replace.h"
#include "view.h"

#include <map>
#include <mutex>
#include <pthread.h>

namespace {

struct Listing {
  bool changed = false;
  std::vector<dirent64> entries;
  std::size_t next = 0;
};

std::mutex lock;

/// Never destroyed, since exit handlers list directories too.
std::map<DIR *, Listing> &listings() {
  static auto *const open = [] {
    pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });
    return new std::map<DIR *, Listing>;
  }();
  return *open;
}

Listing &listingOf(DIR *directory) {
  auto &open = listings();
  std::unique_lock held(lock);
  const auto [entry, added] = open.try_emplace(directory);
  held.unlock(); // The view lists directories itself.
  if (added)
    entry->second.changed = ddplint::sandbox::listChanged(dirfd(directory), entry->second.entries);
  return entry->second;
}

void forget(DIR *directory) {
  auto &open = listings();
  const std::lock_guard held(lock);
  open.erase(directory);
}

} // namespace

REPLACE(dirent64 *, readdir64, DIR *directory) {
  Listing &listing = listingOf(directory);
  if (!listing.changed)
    return ORIGINAL(readdir64)(directory);
  return listing.next < listing.entries.size() ? &listing.entries[listing.next++] : nullptr;
}

REPLACE(dirent64 *, readdir, DIR *directory) { return replaced_readdir64(directory); }

REPLACE(void, rewinddir, DIR *directory) {
  forget(directory);
  ORIGINAL(rewinddir)(directory);
}

REPLACE(int, closedir, DIR *directory) {
  forget(directory);
  return ORIGINAL(closedir)(directory);
}
