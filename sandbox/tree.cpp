#include "tree.h"

#include "journal.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <fcntl.h>
#include <filesystem>
#include <linux/openat2.h>
#include <string_view>
#include <sys/syscall.h>
#include <unistd.h>

namespace ddplint::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;
constexpr std::string_view kStubMark = "/ddplint moved this from ";
constexpr const char *kAnyDeletion = "/gone/any";

mode_t modeOf(const std::string &path) { return statusOf(path).st_mode; }

bool isNormal(std::string_view path) {
  return !path.ends_with('/') && !path.ends_with('.') &&
         std::ranges::all_of(std::array{"//", "/./", "/../"}, [&](const char *odd) {
           return path.find(odd) == std::string_view::npos;
         });
}

/// False too on a kernel before 5.6, which cannot tell.
bool existsWithoutLinks(Name name) {
  open_how how{.flags = static_cast<unsigned>(O_PATH | O_CLOEXEC | (name.follow ? 0 : O_NOFOLLOW)),
               .resolve = RESOLVE_NO_SYMLINKS};
  const long descriptor = syscall(SYS_openat2, AT_FDCWD, name.path, &how, sizeof how);
  if (descriptor >= 0)
    close(static_cast<int>(descriptor));
  return descriptor >= 0;
}

/// A link in /proc may lead to a pipe or to a deleted file, where only the kernel can follow it.
bool leadsToNoPath(const Entry &link, const std::string &target) {
  return link.path.starts_with("/proc/") &&
         (target.starts_with('/') ? modeOf(target) == 0 : target.find(':') != std::string::npos);
}

void prepend(std::deque<std::string> &parts, std::string_view path) {
  while (!path.empty()) {
    const std::size_t slash = path.rfind('/');
    if (const std::string_view part = path.substr(slash + 1); !part.empty() && part != ".")
      parts.emplace_front(part);
    path = slash == std::string_view::npos ? "" : path.substr(0, slash);
  }
}

std::string directoryAt(int descriptor) {
  const std::string path = linkAt(nameOf(descriptor));
  return path.starts_with('/') ? path : "/no such directory";
}

void touch(const std::string &path, mode_t mode = S_IRUSR | S_IWUSR) {
  close(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
}

/// Checkpoints are often told apart by their age.
void giveTimes(const std::string &path, const struct stat &status) {
  const std::array times{status.st_atim, status.st_mtim};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

} // namespace

struct stat statusOf(const std::string &path) {
  struct stat status {};
  lstat(path.c_str(), &status);
  return status;
}

Entry Tree::locate(Name name) const {
  std::deque<std::string> rest;
  std::vector<Entry> trail{{.real = S_IFDIR, .copy = S_IFDIR}};
  prepend(rest, name.path[0] == '/' ? name.path : directoryAt(name.at) + '/' + name.path);
  for (int links = 0; !rest.empty();) {
    const std::string part = std::move(rest.front());
    rest.pop_front();
    if (part == "..") {
      trail.resize(std::max<std::size_t>(trail.size() - 1, 1));
      continue;
    }
    Entry entry = child(trail.back(), part);
    const bool follows = S_ISLNK(entry.mode()) && (name.follow || !rest.empty());
    const std::string target = follows ? linkAt(readable(entry)) : "";
    if (entry.path == files_) {
      trail.resize(1);
    } else if (target.empty() || leadsToNoPath(entry, target)) {
      trail.push_back(std::move(entry));
    } else if (++links > kMaxLinks) {
      return {.path = "/too many links/to follow", .orphan = true};
    } else {
      trail.resize(target[0] == '/' ? 1 : trail.size());
      prepend(rest, target);
    }
  }
  return trail.back();
}

bool Tree::isUnchanged(Name name) const {
  if (modeOf(view + "/changes") == 0)
    return true;
  const std::string_view path = name.path;
  if (!path.starts_with('/') || path.starts_with(root) || !isNormal(path))
    return false;
  // Only after a deletion can a folder on the way be another than the real one.
  return modeOf(view + kAnyDeletion) == 0 && modeOf(copyOf(name.path)) == 0 &&
         existsWithoutLinks(name);
}

std::map<std::string, Entry> Tree::children(const Entry &directory) const {
  journal::noteListing(*this, {AT_FDCWD, (directory.path + "/.").c_str()});
  std::map<std::string, Entry> found;
  std::error_code error;
  for (const std::string &side : {directory.path, copyOf(directory.path)})
    for (fs::directory_iterator at(side + '/', error), end; at != end; at.increment(error))
      if (Entry entry = child(directory, at->path().filename());
          entry.mode() != 0 && entry.path != root) // A job may empty the folder that holds it.
        found[at->path().filename()] = std::move(entry);
  return found;
}

std::string Tree::readable(const Entry &entry) const {
  if (!entry.origin.empty())
    return entry.origin;
  const bool real = S_ISDIR(entry.real) || (entry.real != 0 && entry.copy == 0);
  return entry.free || real ? (entry.path.empty() ? "/" : entry.path) : copyOf(entry.path);
}

std::string Tree::writable(const Entry &entry, bool keep) const {
  if (entry.free)
    return entry.path;
  std::string copy = placeFor(entry);
  if (entry.mode() == 0 || (entry.copy != 0 && entry.origin.empty()))
    return copy;
  if (S_ISDIR(entry.mode()))
    return mkdir(copy.c_str(), entry.real | S_IRWXU) == 0 || errno == EEXIST ? copy : "";
  return copyFile(entry, keep) ? copy : "";
}

std::string Tree::placeFor(const Entry &entry) const {
  if (entry.free)
    return entry.path;
  countChange();
  std::error_code error;
  if (entry.copy == 0 && !entry.orphan)
    fs::create_directories(fs::path(copyOf(entry.path)).parent_path(), error);
  return copyOf(entry.path);
}

bool Tree::detach(const Entry &entry, bool by_stubs) const {
  if (entry.free)
    return true;
  if (!S_ISDIR(entry.mode()))
    return by_stubs ? entry.copy != 0 || makeStub(entry, placeFor(entry))
                    : !writable(entry, true).empty();
  const std::string copy = writable(entry, true);
  const struct stat status = statusOf(entry.copy != 0 ? copy : entry.path);
  const bool detached = std::ranges::all_of(
      children(entry), [&](const auto &below) { return detach(below.second, by_stubs); });
  giveTimes(copy, status);
  return detached && !copy.empty();
}

bool Tree::makeStub(const Entry &entry, const std::string &path) const {
  return symlink(std::string(kStubMark).append(readable(entry)).c_str(), path.c_str()) == 0;
}

void Tree::hide(const Entry &entry) const {
  if (entry.real == 0 || entry.free)
    return;
  placeFor(entry); // The private parent tells readers to look for the marker.
  touch(view + kAnyDeletion);
  touch(markerOf(entry.path));
}

void Tree::countChange() const {
  const int counter =
      open((view + "/changes").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRWXU);
  [[maybe_unused]] const ssize_t written = write(counter, ".", 1); // A full disk fails the change.
  close(counter);
}

Entry Tree::child(const Entry &parent, const std::string &name) const {
  Entry entry{.path = parent.path + '/' + name,
              .free = isFree(parent, name),
              .orphan = !S_ISDIR(parent.mode())};
  if (S_ISDIR(parent.copy) && !entry.free)
    entry.copy = modeOf(copyOf(entry.path));
  if (S_ISLNK(entry.copy))
    if (const std::string text = linkAt(copyOf(entry.path)); text.starts_with(kStubMark))
      entry.copy = modeOf(entry.origin = text.substr(kStubMark.size()));
  if (S_ISDIR(parent.real) && !(S_ISDIR(parent.copy) && modeOf(markerOf(entry.path)) != 0)) {
    journal::noteEntry(*this, entry.path);
    entry.real = modeOf(entry.path);
  }
  return entry;
}

bool Tree::isFree(const Entry &parent, const std::string &name) const {
  // The driver pins these segments, which it cannot do on a disk, and under torchrun the ranks that
  // share them are in different sandboxes. Their names are drawn at random.
  if (parent.path == "/dev/shm" && (name.starts_with("nccl-") || name.starts_with("cuda.")))
    return modeOf(view + "/trusted") != 0;
  const std::string path = parent.path + '/' + name;
  return parent.free || path == "/proc" || path == "/sys" || path == root ||
         (parent.path == "/dev" && name != "shm");
}

/// Copies aside first, since another rank may be opening the same file.
bool Tree::copyFile(const Entry &entry, bool keep) const {
  const std::string source = readable(entry), copy = copyOf(entry.path);
  if (keep)
    journal::noteRead(*this, {AT_FDCWD, source.c_str()});
  const std::string aside = view + "/copying-" + std::to_string(syscall(SYS_gettid));
  std::error_code error;
  if (S_ISLNK(entry.mode()))
    fs::copy_symlink(source, aside, error);
  else if (!S_ISREG(entry.mode()))
    return false; // What is written to a real pipe would reach another program.
  else if (keep)
    fs::copy_file(source, aside, error);
  else
    touch(aside, entry.mode() & ALLPERMS);
  giveTimes(aside, statusOf(source));
  const bool replaces_stub = linkAt(copy).starts_with(kStubMark);
  const bool placed =
      !error && (replaces_stub ? ::rename(aside.c_str(), copy.c_str()) == 0
                               : ::link(aside.c_str(), copy.c_str()) == 0 || errno == EEXIST);
  unlink(aside.c_str());
  return placed;
}

std::string Tree::markerOf(const std::string &path) const {
  return view + "/gone/" + std::to_string(std::hash<std::string>{}(path));
}

} // namespace ddplint::sandbox
