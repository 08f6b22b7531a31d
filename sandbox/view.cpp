#include "view.h"

#include "journal.h"
#include "tree.h"

#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <unistd.h>

namespace ddplint::sandbox {
namespace {

/// A larger real file is not copied for the sake of a hard link.
constexpr off_t kMaxBytesCopiedToLink = off_t{1} << 20;

/// An empty path means the descriptor itself.
bool isUntouched(Name name) {
  return folder() == nullptr || name.path == nullptr || *name.path == '\0';
}

int errorOf(long result) { return result == 0 ? 0 : errno; }

/// It may be written to, but neither removed nor replaced.
bool isDevice(const Entry &entry, const Tree &tree) {
  return entry.free && !tree.isInRoot(entry.path) && !entry.path.starts_with("/dev/shm/");
}

/// Why `source` cannot take the place of `target`; 0 if it can.
int obstacleToMove(const Entry &source, const Entry &target, const Tree &tree) {
  if (isDevice(source, tree) || isDevice(target, tree))
    return EACCES;
  if (target.path.starts_with(source.path + '/'))
    return EINVAL;
  if (target.mode() != 0 && S_ISDIR(target.mode()) != S_ISDIR(source.mode()))
    return S_ISDIR(target.mode()) ? EISDIR : ENOTDIR;
  return S_ISDIR(target.mode()) && !tree.children(target).empty() ? ENOTEMPTY : 0;
}

} // namespace

Place forReading(Name name) {
  if (isUntouched(name))
    return Place(name);
  const Tree tree;
  if (tree.isUnchanged(name)) {
    journal::noteRead(tree, name);
    return Place(name);
  }
  const Entry entry = tree.locate(name);
  journal::noteRead(tree, {AT_FDCWD, tree.readable(entry).c_str()});
  // Asked for by its place in the private tree, as by `du`, a stub shows the room that it takes.
  if (!name.follow && !entry.origin.empty() && name.path == tree.copyOf(entry.path))
    return Place(name);
  const bool has_both = S_ISDIR(entry.real) && S_ISDIR(entry.copy);
  return Place(tree.readable(entry),
               has_both ? statusOf(tree.copyOf(entry.path)).st_mtim : timespec{});
}

Place forWriting(Name name, bool keep) {
  if (isUntouched(name))
    return Place(name);
  const Tree tree;
  return Place(tree.writable(tree.locate(name), keep));
}

Place forCreating(Name name) {
  if (isUntouched(name))
    return Place(name);
  const Tree tree;
  const Entry entry = tree.locate({name.at, name.path, false});
  return Place(entry.mode() != 0 ? "/proc" : tree.placeFor(entry)); // That name is taken too.
}

Place forOpening(int at, const char *path, int flags) {
  const Name name{at, path, (flags & O_NOFOLLOW) == 0};
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0)
    return forCreating(name);
  const bool writes = (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != 0;
  return writes ? forWriting(name, (flags & O_TRUNC) == 0) : forReading(name);
}

bool isPrivate(Name name) {
  if (isUntouched(name))
    return false;
  const Tree tree;
  return !tree.isUnchanged(name) && tree.locate(name).copy != 0;
}

bool isReal(int descriptor) {
  if (folder() == nullptr)
    return false;
  const Tree tree;
  const std::string path = linkAt(nameOf(descriptor));
  return path.starts_with('/') && !tree.isInRoot(path) && statusOf(path).st_mode != 0 &&
         !tree.locate({AT_FDCWD, path.c_str(), false}).free;
}

int remove(Name name, bool directory) {
  if (isUntouched(name))
    return ENOENT;
  const Tree tree;
  const Entry entry = tree.locate(name);
  const int flags = directory ? AT_REMOVEDIR : 0;
  if (entry.mode() == 0)
    return ENOENT;
  if (isDevice(entry, tree))
    return EACCES;
  if (S_ISDIR(entry.mode()) != directory)
    return directory ? ENOTDIR : EISDIR;
  if (directory && !tree.children(entry).empty())
    return ENOTEMPTY;
  tree.hide(entry);
  if (entry.copy == 0 && !entry.free)
    return 0;
  return errorOf(unlinkat(AT_FDCWD, tree.placeFor(entry).c_str(), flags));
}

int rename(Name from, Name to, unsigned flags) {
  if (isUntouched(from) || isUntouched(to))
    return ENOENT;
  const Tree tree;
  const Entry source = tree.locate(from), target = tree.locate(to);
  if ((flags & ~RENAME_NOREPLACE) != 0)
    return EINVAL;
  if (source.mode() == 0 || target.orphan)
    return ENOENT;
  if (flags != 0 && target.mode() != 0)
    return EEXIST;
  if (source.path == target.path)
    return 0;
  if (const int obstacle = obstacleToMove(source, target, tree))
    return obstacle;
  if (!tree.detach(source, !target.free)) // A stub means nothing outside the private tree.
    return EIO;
  if (::rename(tree.placeFor(source).c_str(), tree.placeFor(target).c_str()) != 0)
    return errno;
  tree.hide(source);
  tree.hide(target);
  return 0;
}

int link(Name from, Name to) {
  const Tree tree;
  const std::string descriptor = nameOf(from.at);
  const Entry source = tree.locate(*from.path == '\0' ? Name{AT_FDCWD, descriptor.c_str()} : from);
  const Entry target = tree.locate(to);
  if (source.mode() == 0 || target.orphan)
    return ENOENT;
  if (target.mode() != 0)
    return EEXIST;
  const std::string place = tree.placeFor(target), content = tree.readable(source);
  if (!source.free && !target.free && !tree.isInRoot(content) && S_ISREG(source.mode()) &&
      statusOf(content).st_size > kMaxBytesCopiedToLink)
    return tree.makeStub(source, place) ? 0 : errno;
  return errorOf(linkat(AT_FDCWD, tree.writable(source, true).c_str(), AT_FDCWD, place.c_str(),
                        source.path.starts_with("/proc/") ? AT_SYMLINK_FOLLOW : 0));
}

std::string canonical(Name name) {
  const Tree tree;
  const Entry entry = tree.locate(name);
  return entry.mode() == 0 ? "" : entry.path.empty() ? "/" : entry.path;
}

bool listChanged(int descriptor, std::vector<dirent64> &entries) {
  if (folder() == nullptr)
    return false;
  const Tree tree;
  const Name name{descriptor, "."};
  journal::noteListing(tree, name);
  if (tree.isUnchanged(name))
    return false;
  const Entry directory = tree.locate(name);
  if (directory.copy == 0)
    return false;
  for (const auto &[file, entry] : tree.children(directory)) {
    dirent64 &listed = entries.emplace_back();
    listed.d_ino = entries.size();
    listed.d_reclen = sizeof(dirent64);
    listed.d_type = IFTODT(entry.mode());
    file.copy(listed.d_name, sizeof listed.d_name - 1);
  }
  return true;
}

} // namespace ddplint::sandbox
