// The file system as a sandboxed process sees it: the real tree, which is only ever read, under a
// private one that takes all changes.
//
// $DDPLINT_SANDBOX names a folder. `files/` in it mirrors the root, `gone/` has a marker for each
// real path that was deleted, and the rest of it is used as it is. All state is on disk, so every
// process of the job shares one view.
#pragma once

#include <string>
#include <vector>

#include <dirent.h>
#include <sys/stat.h>

namespace ddplint::sandbox {

/// The sandbox's folder; null when it is off, and for the view's own calls.
const char *folder();

/// A path as a `*at` call takes it.
struct Name {
  int at;
  const char *path;
  bool follow = true; ///< Whether a symbolic link at its end is followed.
};

/// Where a call should really go.
class Place {
public:
  explicit Place(Name unchanged) : name_(unchanged) {}
  explicit Place(std::string path) : path_(std::move(path)) {}

  int at() const { return name_.at; }
  const char *path() const { return path_.empty() ? name_.path : path_.c_str(); }

private:
  Name name_{-1, ""}; // If a path cannot be worked out, the call fails.
  std::string path_;
};

Place forReading(Name name);
/// Copies a real file first. Without `keep`, the copy is empty.
Place forWriting(Name name, bool keep = true);

bool isPrivate(Name name);

/// These return 0 or an errno value.
int remove(Name name, bool directory);
int rename(Name from, Name to, unsigned flags);

/// The path without symbolic links; empty if it does not exist.
std::string canonical(Name name);

/// Fills `entries` and returns true if the job has changed anything in this open directory.
bool listChanged(int descriptor, std::vector<dirent64> &entries);

} // namespace ddplint::sandbox
