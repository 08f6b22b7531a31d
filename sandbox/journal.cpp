#include "journal.h"

#include "signature.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>
#include <utility>

namespace ddplint::sandbox::journal {
namespace {

namespace fs = std::filesystem;

/// The thread only looks for modules or follows links, and so learns nothing of a folder's times.
thread_local bool is_searching = false;
thread_local bool has_loaded = false;
std::atomic<bool> has_just_started = true;

bool isOn(const Bypass &bypass) {
  static const bool is_on = access((bypass.root + "/reads").c_str(), F_OK) == 0;
  return is_on;
}

/// False for most repeats. It takes no lock, since any thread may fork.
bool isNew(char use, const std::string &path) {
  static std::array<std::atomic<std::size_t>, std::size_t{1} << 14> seen;
  const std::size_t hash = std::hash<std::string>{}(path) + static_cast<std::size_t>(use);
  return seen[hash % seen.size()].exchange(hash, std::memory_order_relaxed) != hash;
}

void record(const Bypass &bypass, const char *kind, const std::string &name,
            const std::string &state) {
  const std::string text = std::string(kind) + '\0' + name + '\0' + state + '\0';
  const int file = open((bypass.root + "/reads").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (write(file, text.data(), text.size()) != std::ssize(text))
    unlink((bypass.root + "/reads").c_str()); // With a record missing, nothing may be kept.
  close(file);
}

bool isWithin(const std::string &path, const std::string &folder) {
  return folder == "/" || (path + '/').starts_with(folder + '/');
}

std::string absolute(Name name) {
  return name.path[0] == '/' ? name.path : linkAt(nameOf(name.at)) + '/' + name.path;
}

bool isInstalled(const std::string &path) { return path.find("/lib/python3") != std::string::npos; }

/// Bytecode follows from its source, and the kernel's files and devices describe the machine.
bool isInput(const Bypass &bypass, const std::string &path) {
  const bool is_device = isWithin(path, "/dev") && !isWithin(path, "/dev/shm");
  const bool is_bytecode = isInstalled(path) && path.find("/__pycache__") != std::string::npos;
  return !is_device && !is_bytecode && !isWithin(path, "/proc") && !isWithin(path, "/sys") &&
         !isWithin(path, bypass.root);
}

/// Every program asks about these folders, and their times change with any unrelated file.
bool isBusyFolder(const Bypass &bypass, const std::string &path) {
  std::error_code error;
  const std::string folder = isInstalled(path) ? path : fs::canonical(path, error).string();
  const char *home = std::getenv("HOME");
  const std::array<std::string, 5> places{linkAt(nameOf(AT_FDCWD)), bypass.root, "/tmp", "/dev/shm",
                                          home != nullptr ? home : ""};
  return std::ranges::any_of(places, [&](const auto &place) { return isWithin(place, folder); });
}

void noteFile(const Bypass &bypass, const std::string &path) {
  if (!isInput(bypass, path) || !isNew(is_searching ? 'f' : 'r', path))
    return;
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISBLK(status.st_mode)))
    giveUp(bypass, "it reads " + path);
  else if (S_ISDIR(status.st_mode) && (is_searching || isBusyFolder(bypass, path)))
    noteEntry(bypass, path);
  else
    record(bypass, "status", path, signature(path, Detail::everything));
}

void noteLibraries(const Bypass &bypass) {
  std::vector<std::string> paths{linkAt("/proc/self/exe")};
  dl_iterate_phdr(
      [](dl_phdr_info *library, std::size_t, void *found) {
        if (std::string_view(library->dlpi_name).find('/') != std::string_view::npos)
          static_cast<std::vector<std::string> *>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  for (const std::string &path : paths)
    noteFile(bypass, absolute({AT_FDCWD, path.c_str()}));
}

} // namespace

void noteRead(const Bypass &bypass, Name name) {
  if (!isOn(bypass))
    return;
  if (std::exchange(has_loaded, false) || has_just_started.exchange(false))
    noteLibraries(bypass);
  noteFile(bypass, absolute(name));
}

void noteEntry(const Bypass &bypass, const std::string &path) {
  if (isOn(bypass) && isInput(bypass, path) && isNew('e', path))
    record(bypass, "entry", path, signature(path, Detail::nothing));
}

void noteListing(const Bypass &bypass, Name folder) {
  if (!isOn(bypass))
    return;
  std::string path = absolute(folder);
  if (path.ends_with("/."))
    path.resize(std::max<std::size_t>(path.size() - 2, 1));
  if (!isInput(bypass, path) || !isNew(is_searching ? 's' : 'l', path))
    return;
  if (!is_searching || !isBusyFolder(bypass, path))
    return record(bypass, "status", path, signature(path, Detail::everything));
  std::string names;
  std::error_code error;
  for (fs::directory_iterator at(path, error), end; at != end; at.increment(error))
    names.append(at->path().filename().native()).push_back('/');
  record(bypass, "modules", path, names);
}

void expectLibraries() { has_loaded = true; }

void giveUp(const Bypass &bypass, const std::string &reason) {
  if (isOn(bypass))
    record(bypass, "unkeyable", reason, "");
}

// What python/ddplint/host/dependencies/script.py calls.
#pragma GCC visibility push(default)
extern "C" void ddplint_sandbox_searching(int is_on) { is_searching = is_on != 0; }
#pragma GCC visibility pop

} // namespace ddplint::sandbox::journal
