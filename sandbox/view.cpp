#include "view.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <filesystem>
#include <linux/openat2.h>
#include <map>
#include <string_view>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

namespace ddplint::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;
thread_local bool inside = false;

/// While it lives, this thread's calls go straight to the real file system.
class View {
public:
  View() : folder_(folder()), files_(folder_ + "/files") { inside = true; }
  ~View() {
    inside = false;
    errno = errno_;
  }
  View(const View &) = delete;
  View &operator=(const View &) = delete;

  struct Entry {
    std::string path;  ///< As the job knows it, without links; "" is the root.
    mode_t real = 0;   ///< The mode of the real entry, if that is still visible.
    mode_t copy = 0;   ///< The mode of the private entry.
    bool free = false; ///< A device, the kernel's, or the sandbox's own.
    bool orphan = false;

    mode_t mode() const { return copy != 0 ? copy : real; }
  };

  std::string copyOf(const std::string &path) const { return files_ + path; }

  /// Links are followed here and never by the kernel, since a private one can lead to a real file.
  Entry locate(Name name) const {
    std::deque<std::string> rest;
    std::vector<Entry> trail{{.real = S_IFDIR, .copy = S_IFDIR}};
    prepend(rest, name.path[0] == '/' ? name.path : pathOf(name.at) + '/' + name.path);
    for (int links = 0; !rest.empty();) {
      const std::string part = std::move(rest.front());
      rest.pop_front();
      if (part == "..") {
        trail.resize(std::max<std::size_t>(trail.size() - 1, 1));
        continue;
      }
      Entry entry = child(trail.back(), part);
      if (entry.path == files_) {
        trail.resize(1);
      } else if (S_ISLNK(entry.mode()) && !entry.free && (name.follow || !rest.empty())) {
        const std::string target = linkAt(entry.copy != 0 ? copyOf(entry.path) : entry.path);
        if (++links > kMaxLinks || target.empty())
          return {.path = "/too many links", .orphan = true};
        trail.resize(target[0] == '/' ? 1 : trail.size());
        prepend(rest, target);
      } else {
        trail.push_back(std::move(entry));
      }
    }
    return trail.back();
  }

  /// Whether `locate` would only lead back to the real entry. It takes three calls for each part of
  /// a path, and importing a library asks about tens of thousands of paths.
  bool isUnchanged(Name name) const {
    const std::string_view path = name.path;
    if (!path.starts_with('/') || path.starts_with(folder_) || !isNormal(path))
      return false;
    // Only after a deletion can a folder on the way be another than the real one.
    return modeOf(anyMarker()) == 0 && modeOf(copyOf(name.path)) == 0 && existsWithoutLinks(name);
  }

  std::string readable(const Entry &entry) const {
    const bool real = S_ISDIR(entry.real) || (entry.real != 0 && entry.copy == 0);
    return entry.free || real ? (entry.path.empty() ? "/" : entry.path) : copyOf(entry.path);
  }

  std::string writable(const Entry &entry, bool keep) const {
    if (entry.free || S_ISFIFO(entry.mode()) || S_ISCHR(entry.mode()))
      return readable(entry);
    const fs::path copy = copyOf(entry.path);
    if (entry.copy != 0 || entry.orphan)
      return copy;
    std::error_code error;
    fs::create_directories(S_ISDIR(entry.real) ? copy : copy.parent_path(), error);
    if (S_ISLNK(entry.real))
      fs::copy_symlink(entry.path, copy, error);
    else if (S_ISREG(entry.real) && keep)
      fs::copy_file(entry.path, copy, error);
    else if (S_ISREG(entry.real))
      close(open(copy.c_str(), O_WRONLY | O_CREAT, entry.real & ALLPERMS));
    return copy;
  }

  std::map<std::string, Entry> children(const Entry &directory) const {
    std::map<std::string, Entry> found;
    std::error_code error;
    for (const std::string &side : {directory.path, copyOf(directory.path)})
      for (fs::directory_iterator at(side + '/', error), end; at != end; at.increment(error))
        if (Entry entry = child(directory, at->path().filename()); entry.mode() != 0)
          found[at->path().filename()] = std::move(entry);
    return found;
  }

  void hide(const Entry &entry) const {
    if (entry.real == 0)
      return;
    std::error_code error; // The private parent tells readers to look for the marker.
    fs::create_directories(fs::path(copyOf(entry.path)).parent_path(), error);
    for (const std::string &marker : {anyMarker(), markerOf(entry.path)})
      close(open(marker.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
  }

  std::string copyTree(const Entry &entry) const {
    if (S_ISDIR(entry.real) && !entry.free)
      for (const auto &[name, below] : children(entry))
        copyTree(below);
    return writable(entry, true);
  }

private:
  Entry child(const Entry &parent, const std::string &name) const {
    Entry entry{.path = parent.path + '/' + name, .orphan = !S_ISDIR(parent.mode())};
    entry.free = parent.free || entry.path == "/proc" || entry.path == "/sys" ||
                 entry.path == folder_ || (parent.path == "/dev" && name != "shm");
    if (S_ISDIR(parent.copy) && !entry.free)
      entry.copy = modeOf(copyOf(entry.path));
    if (S_ISDIR(parent.real) && !(S_ISDIR(parent.copy) && modeOf(markerOf(entry.path)) != 0))
      entry.real = modeOf(entry.path);
    return entry;
  }

  std::string markerOf(const std::string &path) const {
    return folder_ + "/gone/" + std::to_string(std::hash<std::string>{}(path));
  }

  std::string anyMarker() const { return folder_ + "/gone/any"; }

  static bool isNormal(std::string_view path) {
    return !path.ends_with('/') && !path.ends_with('.') &&
           std::ranges::all_of(std::array{"//", "/./", "/../"}, [&](const char *odd) {
             return path.find(odd) == std::string_view::npos;
           });
  }

  /// False too on a kernel before 5.6, which cannot tell.
  static bool existsWithoutLinks(Name name) {
    open_how how{.flags =
                     static_cast<unsigned>(O_PATH | O_CLOEXEC | (name.follow ? 0 : O_NOFOLLOW)),
                 .resolve = RESOLVE_NO_SYMLINKS};
    const long descriptor = syscall(SYS_openat2, AT_FDCWD, name.path, &how, sizeof how);
    if (descriptor >= 0)
      close(static_cast<int>(descriptor));
    return descriptor >= 0;
  }

  static mode_t modeOf(const std::string &path) {
    struct stat status {};
    return lstat(path.c_str(), &status) == 0 ? status.st_mode : 0;
  }

  static std::string linkAt(const std::string &path) {
    std::error_code error;
    return fs::read_symlink(path, error);
  }

  static std::string pathOf(int at) {
    const std::string path =
        linkAt(at == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(at));
    return path.starts_with('/') ? path : "/no such directory";
  }

  static void prepend(std::deque<std::string> &parts, std::string_view path) {
    while (!path.empty()) {
      const std::size_t slash = path.rfind('/');
      if (const std::string_view part = path.substr(slash + 1); !part.empty() && part != ".")
        parts.emplace_front(part);
      path = slash == std::string_view::npos ? "" : path.substr(0, slash);
    }
  }

  std::string folder_;
  std::string files_;
  int errno_ = errno;
};

/// An empty path means the descriptor itself.
bool isUntouched(Name name) {
  return folder() == nullptr || name.path == nullptr || *name.path == '\0';
}

int errorOf(long result) { return result == 0 ? 0 : errno; }

} // namespace

// Also run as the library loads, before the program can clear its environment. It must not
// allocate, since an allocator that is starting up may get here.
__attribute__((constructor)) const char *folder() {
  static const auto kept = [] {
    std::array<char, PATH_MAX> path{};
    if (const char *given = std::getenv("DDPLINT_SANDBOX"))
      std::strncpy(path.data(), given, path.size() - 1);
    return path;
  }();
  return inside || kept.front() == '\0' ? nullptr : kept.data();
}

Place forReading(Name name) {
  if (isUntouched(name))
    return Place(name);
  const View view;
  return view.isUnchanged(name) ? Place(name) : Place(view.readable(view.locate(name)));
}

Place forWriting(Name name, bool keep) {
  if (isUntouched(name))
    return Place(name);
  const View view;
  return Place(view.writable(view.locate(name), keep));
}

bool isPrivate(Name name) { return !isUntouched(name) && View().locate(name).copy != 0; }

int remove(Name name, bool directory) {
  const View view;
  const View::Entry entry = view.locate(name);
  const int flags = directory ? AT_REMOVEDIR : 0;
  if (entry.free)
    return errorOf(unlinkat(AT_FDCWD, entry.path.c_str(), flags));
  if (entry.mode() == 0)
    return ENOENT;
  if (S_ISDIR(entry.mode()) != directory)
    return directory ? ENOTDIR : EISDIR;
  if (directory && !view.children(entry).empty())
    return ENOTEMPTY;
  view.hide(entry);
  return entry.copy == 0 ? 0 : errorOf(unlinkat(AT_FDCWD, view.copyOf(entry.path).c_str(), flags));
}

int rename(Name from, Name to, unsigned flags) {
  const View view;
  const View::Entry source = view.locate(from);
  const View::Entry target = view.locate(to);
  if ((flags & ~RENAME_NOREPLACE) != 0)
    return EINVAL;
  if (source.mode() == 0 || target.orphan)
    return ENOENT;
  if (flags != 0 && target.mode() != 0)
    return EEXIST;
  if (source.path == target.path)
    return 0;
  if (S_ISDIR(target.mode()) && !view.children(target).empty())
    return ENOTEMPTY;
  if (::rename(view.copyTree(source).c_str(), view.writable(target, false).c_str()) != 0)
    return errno;
  for (const View::Entry &entry : {source, target})
    if (!entry.free)
      view.hide(entry);
  return 0;
}

std::string canonical(Name name) {
  const View view;
  const View::Entry entry = view.locate(name);
  return entry.mode() == 0 ? "" : entry.path.empty() ? "/" : entry.path;
}

bool listChanged(int descriptor, std::vector<dirent64> &entries) {
  if (folder() == nullptr)
    return false;
  const View view;
  const View::Entry directory = view.locate({descriptor, "."});
  if (directory.copy == 0)
    return false;
  for (const auto &[name, entry] : view.children(directory)) {
    dirent64 &listed = entries.emplace_back();
    listed.d_ino = entries.size();
    listed.d_reclen = sizeof(dirent64);
    listed.d_type = IFTODT(entry.mode());
    name.copy(listed.d_name, sizeof listed.d_name - 1);
  }
  return true;
}

/// For capture's own work. Switches the sandbox off or on for this thread; returns how it was.
extern "C" __attribute__((visibility("default"))) int ddplint_sandbox_bypass(int off) {
  return static_cast<int>(std::exchange(inside, off != 0));
}

} // namespace ddplint::sandbox
