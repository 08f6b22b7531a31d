#include "cache/dependency.h"

#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

#include <dirent.h>
#include <future>
#include <set>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

/// Larger files, like installed ones, are known by their signature, which any write changes.
constexpr off_t kLargestHashed = off_t{16} << 20;

/// Must equal `_signature` in dependencies.py.
std::string signature(const std::string &path, struct stat &status) {
  if (stat(path.c_str(), &status) != 0)
    return "missing";
  if (S_ISDIR(status.st_mode))
    return "folder";
  const auto nanoseconds = [](const timespec &time) {
    return std::to_string(time.tv_sec * 1'000'000'000 + time.tv_nsec);
  };
  return std::to_string(status.st_ino) + " " + std::to_string(status.st_size) + " " +
         nanoseconds(status.st_mtim) + " " + nanoseconds(status.st_ctim);
}

std::string stateOfPath(const std::string &path, bool by_content) {
  struct stat status {};
  std::string state = signature(path, status);
  if (!by_content || !S_ISREG(status.st_mode) || status.st_size > kLargestHashed)
    return state;
  try {
    return digest(readFile(path));
  } catch (const InputError &) {
    return "unreadable";
  }
}

/// Whether an entry of this name could change what an import finds.
bool mattersToImports(StringRef name) {
  return !name.contains('.') ||
         llvm::is_contained(std::array<StringRef, 7>{"py", "pyc", "so", "pth", "dist-info",
                                                     "egg-info", "egg-link"},
                            name.rsplit('.').second);
}

std::string stateOfNames(std::vector<std::string> names, bool imports_only) {
  llvm::erase_if(names, [&](StringRef name) {
    return name.empty() || name == "__pycache__" || (imports_only && !mattersToImports(name));
  });
  llvm::sort(names);
  return digest(llvm::join(names, "/"));
}

/// The standard iterator builds a path for each entry, and a job's imports list thousands.
std::vector<std::string> namesIn(const std::string &folder) {
  std::vector<std::string> names;
  if (DIR *stream = opendir(folder.c_str())) {
    while (const dirent *entry = readdir(stream))
      if (const StringRef name = &entry->d_name[0]; name != "." && name != "..")
        names.push_back(name.str());
    closedir(stream);
  }
  return names;
}

bool isListing(const Dependency &dependency) {
  return dependency.kind == "listing" || dependency.kind == "modules";
}

/// Equal now and later only if the dependency is unchanged. Holds no content or value, only hashes.
std::string presentState(const Dependency &dependency) {
  if (dependency.kind == "variable")
    return digest(variablesStartingWith({dependency.name + "="}));
  if (dependency.kind == "variables")
    return digest(variablesStartingWith({dependency.name}));
  if (isListing(dependency))
    return stateOfNames(namesIn(dependency.name), dependency.kind == "modules");
  return stateOfPath(dependency.name, dependency.kind == "file");
}

/// Whether it is still as the capture saw it.
bool isAsSeen(const Dependency &seen, const std::string &present) {
  if (isListing(seen)) {
    llvm::SmallVector<StringRef> names;
    StringRef(seen.state).split(names, '/');
    return stateOfNames({names.begin(), names.end()}, seen.kind == "modules") == present;
  }
  return (seen.kind != "file" && seen.kind != "installed") ||
         stateOfPath(seen.name, false) == seen.state;
}

} // namespace

std::string digest(std::string_view text) {
  return llvm::utohexstr(llvm::xxHash64(StringRef(text)), true);
}

std::vector<Dependency> parseDependencies(std::string_view text) {
  llvm::SmallVector<StringRef> fields;
  StringRef(text).split(fields, '\0');
  std::vector<Dependency> dependencies;
  for (std::size_t at = 0; at + 3 < fields.size(); at += 3)
    dependencies.push_back({fields[at].str(), fields[at + 1].str(), fields[at + 2].str()});
  if (fields.size() % 3 != 1 || !fields.back().empty())
    dependencies.push_back({"unkeyable", "the record of what it read is cut short"});
  return dependencies;
}

std::string formatDependencies(const std::vector<Dependency> &dependencies) {
  std::string text;
  for (const Dependency &dependency : dependencies)
    for (const std::string *field : {&dependency.kind, &dependency.name, &dependency.state})
      text.append(*field).push_back('\0');
  return text;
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

const Dependency *firstChanged(const std::vector<Dependency> &dependencies) {
  // A library is thousands of files, and asking the kernel about them is most of a cache hit.
  constexpr unsigned kMostThreads = 4;
  const std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  const auto search = [&](std::size_t at) {
    while (at < dependencies.size() && presentState(dependencies[at]) == dependencies[at].state)
      at += threads;
    return at;
  };
  std::vector<std::future<std::size_t>> others;
  for (std::size_t offset = 1; offset < threads; ++offset)
    others.push_back(std::async(search, offset));
  std::size_t first = search(0);
  for (std::future<std::size_t> &other : others)
    first = std::min(first, other.get());
  return first < dependencies.size() ? &dependencies[first] : nullptr;
}

std::string settle(std::vector<Dependency> &dependencies, const fs::path &python) {
  std::set<std::tuple<std::string, std::string, std::string>> settled; // Forks repeat each other.
  bool knows_interpreter = false;
  for (const Dependency &seen : dependencies) {
    if (seen.kind == "unkeyable")
      return seen.name;
    if (seen.kind == "interpreter") {
      std::error_code error;
      knows_interpreter = fs::equivalent(seen.name, python, error);
      continue;
    }
    // The state comes first: a change between the two steps then fails the comparison.
    const std::string present = presentState(seen);
    if (!isAsSeen(seen, present))
      return seen.name + " changed while it ran";
    settled.emplace(seen.kind, seen.name, present);
  }
  if (!knows_interpreter)
    return python.string() +
           " starts an interpreter of its own choice; name that one with --python";
  dependencies.clear();
  for (const auto &[kind, name, state] : settled)
    dependencies.push_back({kind, name, state});
  return "";
}

} // namespace ddplint
