#include "cache/state.h"

#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

#include <ctime>
#include <dirent.h>
#include <sched.h>
#include <set>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace ddplint {
namespace {

using llvm::StringRef;

/// Larger files, like installed ones, are known by their signature, which any write changes.
constexpr off_t kLargestHashed = off_t{16} << 20;

/// The standard iterator builds a path for each entry, and a job's imports list thousands.
void forEachEntry(const std::string &folder,
                  llvm::function_ref<void(StringRef name, unsigned char type)> visit) {
  if (DIR *stream = opendir(folder.c_str())) {
    while (const dirent *entry = readdir(stream))
      if (const StringRef name = &entry->d_name[0];
          name != "." && name != ".." && name != "__pycache__")
        visit(name, entry->d_type);
    closedir(stream);
  }
}

bool mattersToImports(StringRef name) {
  return !name.contains('.') ||
         llvm::is_contained(std::array<StringRef, 8>{"py", "pyc", "so", "pth", "dist-info", "egg",
                                                     "egg-info", "egg-link"},
                            name.rsplit('.').second);
}

} // namespace

std::string stateOfEntry(const std::string &path) {
  std::string state = signature(path, Detail::nothing);
  if (struct stat status{}; stat(path.c_str(), &status) == 0)
    for (const unsigned number : {status.st_mode, status.st_uid, status.st_gid})
      state += " " + std::to_string(number);
  return state;
}

std::string stateOfFile(const std::string &path) {
  const std::string entry = stateOfEntry(path) + " ";
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size > kLargestHashed)
    return entry + describeStatus(status, Detail::files);
  try {
    return entry + digest(readFile(path));
  } catch (const InputError &) {
    return entry + "unreadable";
  }
}

std::vector<std::string> namesIn(const std::string &folder) {
  std::vector<std::string> names;
  forEachEntry(folder, [&](StringRef name, unsigned char) { names.push_back(name.str()); });
  return names;
}

std::string stateOfListing(const std::string &folder) {
  std::string text;
  forEachEntry(folder, [&](StringRef name, unsigned char type) {
    const bool needs_look = type == DT_LNK || type == DT_UNKNOWN;
    text.append(name.data(), name.size()).push_back('\0');
    text +=
        needs_look ? signature(folder + "/" + name.str(), Detail::nothing) : std::to_string(type);
    text.push_back('\0');
  });
  return digest(text);
}

std::string stateOfModules(std::vector<std::string> names) {
  llvm::erase_if(names, [](StringRef name) { return !mattersToImports(name); });
  llvm::sort(names);
  return digest(llvm::join(names, "/"));
}

std::string variablesStartingWith(const std::vector<std::string_view> &prefixes) {
  std::set<std::string_view> variables;
  for (char **entry = environ; *entry != nullptr; ++entry)
    if (llvm::any_of(prefixes,
                     [&](auto prefix) { return std::string_view(*entry).starts_with(prefix); }))
      variables.insert(*entry);
  std::string text;
  for (const std::string_view variable : variables)
    text.append(variable).push_back('\0');
  return text;
}

std::string stateOfMachine() {
  utsname system{};
  uname(&system);
  cpu_set_t processors{};
  sched_getaffinity(0, sizeof processors, &processors);
  return llvm::join_items(' ', StringRef(&system.nodename[0]), StringRef(&system.release[0]),
                          std::to_string(geteuid()), std::to_string(getegid()),
                          std::to_string(CPU_COUNT(&processors)),
                          std::to_string(sysconf(_SC_NPROCESSORS_ONLN)));
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, sizeof "2000-01-01"> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d", localtime_r(&now, &local));
  return text.data();
}

std::string digest(std::string_view text) {
  return llvm::utohexstr(llvm::xxHash64(StringRef(text)), true);
}

} // namespace ddplint
