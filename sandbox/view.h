// The file system as a sandboxed process sees it: the real tree, which is only ever read, under a
// private one that takes all changes. state.h says where that is kept.
#pragma once

#include "state.h"

#include <string>
#include <vector>

#include <dirent.h>
#include <sys/stat.h>

namespace ddplint::sandbox {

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
  explicit Place(std::string path, timespec changed = {})
      : path_(std::move(path)), changed_(changed) {}

  int at() const { return name_.at; }
  const char *path() const { return path_.empty() ? name_.path : path_.c_str(); }
  /// For a real directory, when the job last changed it; zero if it has not.
  timespec changed() const { return changed_; }

private:
  Name name_{-1, ""}; // If a path cannot be worked out, the call fails.
  std::string path_;
  timespec changed_{};
};

Place forReading(Name name);
/// Copies a real file first. Without `keep`, the copy is empty.
Place forWriting(Name name, bool keep = true);
/// For a call that must fail if the name is taken.
Place forCreating(Name name);
/// One of those three, by the flags of `open`.
Place forOpening(int at, const char *path, int flags);

/// Whether the job made, changed or moved it.
bool isPrivate(Name name);
/// Whether the descriptor leads to one of the user's own files or directories.
bool isReal(int descriptor);

/// These return 0 or an errno value.
int remove(Name name, bool directory);
int rename(Name from, Name to, unsigned flags);
int link(Name from, Name to);

/// The path without symbolic links; empty if it does not exist.
std::string canonical(Name name);

/// Fills `entries` and returns true if the job has changed anything in this open directory.
bool listChanged(int descriptor, std::vector<dirent64> &entries);

} // namespace ddplint::sandbox
