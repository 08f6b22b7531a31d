// The private tree over the real one: finds entries in both, and makes the private ones.
//
// A real file that was moved is not copied. Its new name is a stub: a symbolic link in the private
// tree whose text is a mark and the real path. The job sees it as that file.
#pragma once

#include "view.h"

#include <map>

namespace ddplint::sandbox {

struct Entry {
  std::string path;    ///< As the job knows it, without links; "" is `/`.
  mode_t real = 0;     ///< The mode of the real entry, if that is still visible.
  mode_t copy = 0;     ///< The mode of the private entry, or of the file that its stub names.
  std::string origin;  ///< The real file that its stub names.
  bool free = false;   ///< Used as it is: a device, the kernel's, or the sandbox's own.
  bool orphan = false; ///< It has no directory to be in.

  mode_t mode() const { return copy != 0 ? copy : real; }
};

/// All zero if there is no such entry. A link is not followed.
struct stat statusOf(const std::string &path);

class Tree : public Bypass {
public:
  std::string copyOf(const std::string &path) const { return files_ + path; }
  bool isInRoot(const std::string &path) const { return (path + '/').starts_with(root + '/'); }

  /// Links are followed here and never by the kernel, since a private one can lead to a real file.
  Entry locate(Name name) const;

  /// Whether `locate` would only lead back to the real entry. It takes three calls for each part of
  /// a path, and importing a library asks about tens of thousands of paths.
  bool isUnchanged(Name name) const;

  std::map<std::string, Entry> children(const Entry &directory) const;

  std::string readable(const Entry &entry) const;
  /// Empty if no private copy can be made.
  std::string writable(const Entry &entry, bool keep) const;
  /// The entry's private path, with the directories above it made.
  std::string placeFor(const Entry &entry) const;
  /// Gives the entry and all below it private names, which can then be moved. Without `by_stubs`,
  /// files are copied. Returns false if that fails.
  bool detach(const Entry &entry, bool by_stubs) const;
  /// Makes `path` a stub for a file that has no private copy.
  bool makeStub(const Entry &entry, const std::string &path) const;
  void hide(const Entry &entry) const;
  void countChange() const;

private:
  Entry child(const Entry &parent, const std::string &name) const;
  bool isFree(const Entry &parent, const std::string &name) const;
  bool copyFile(const Entry &entry, bool keep) const;
  std::string markerOf(const std::string &path) const;

  std::string files_ = view + "/files";
};

} // namespace ddplint::sandbox
