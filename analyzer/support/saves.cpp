#include "support/saves.h"

#include "support/error.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <deque>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

/// The nearest come first, so a data set's many folders are what is left out.
constexpr int kMaxWatchedFolders = 2000;
constexpr int kQuietMilliseconds = 100;

bool isSource(const fs::path &name) {
  static constexpr std::array kEndings{".py",   ".sh",  ".yaml", ".yml", ".toml",
                                       ".json", ".cfg", ".ini",  ".pt"};
  return !name.string().starts_with('.') && std::ranges::count(kEndings, name.extension()) > 0;
}

bool holdsSources(const fs::directory_entry &entry) {
  std::error_code error;
  const std::string name = entry.path().filename();
  return entry.is_directory(error) && !name.starts_with('.') && name != "__pycache__" &&
         !fs::exists(entry.path() / "pyvenv.cfg", error);
}

} // namespace

Saves::Saves(const fs::path &project) : events_(inotify_init1(IN_CLOEXEC)) {
  if (events_ < 0)
    throw InputError(std::string("cannot watch for changes: ") + std::strerror(errno));
  std::deque<fs::path> folders{project};
  for (int count = 0; count < kMaxWatchedFolders && !folders.empty(); ++count) {
    add(folders.front());
    std::error_code error;
    for (fs::directory_iterator at(folders.front(), error), end; at != end; at.increment(error))
      if (holdsSources(*at))
        folders.push_back(at->path());
    folders.pop_front();
  }
}

Saves::~Saves() { close(events_); }

void Saves::add(const fs::path &folder) const {
  if (inotify_add_watch(events_, folder.c_str(), IN_CLOSE_WRITE | IN_MOVE | IN_DELETE) < 0 &&
      errno == ENOSPC)
    throw InputError("cannot watch " + folder.string() + "; raise fs.inotify.max_user_watches");
}

void Saves::wait() const {
  pollfd ready{.fd = events_, .events = POLLIN};
  for (bool is_saved = false; poll(&ready, 1, is_saved ? kQuietMilliseconds : -1) != 0;)
    is_saved |= readEvents();
}

/// Returns whether one of them is about a source.
bool Saves::readEvents() const {
  alignas(inotify_event) std::array<char, 16 * (sizeof(inotify_event) + NAME_MAX)> buffer{};
  const ssize_t size = read(events_, buffer.data(), buffer.size());
  bool is_saved = false;
  for (ssize_t at = 0; at < size;) {
    const auto *event = reinterpret_cast<const inotify_event *>(buffer.data() + at);
    is_saved |= (event->mask & IN_Q_OVERFLOW) != 0 || (event->len > 0 && isSource(&event->name[0]));
    at += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
  }
  return is_saved;
}

} // namespace ddplint
