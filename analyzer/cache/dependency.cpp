#include "cache/dependency.h"

#include "cache/state.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSet.h>

#include <future>
#include <set>
#include <thread>

namespace ddplint {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

/// The paths that the job has changed so far. It sees those changes, but the disk does not.
using Written = llvm::StringSet<>;

/// Equal now and later only if the dependency is unchanged. Holds no content or value, only hashes.
std::string presentState(const Dependency &dependency) {
  const auto &[kind, name, state] = dependency;
  if (kind == "installed")
    return signature(name, Detail::files);
  if (kind == "modules")
    return stateOfModules(namesIn(name));
  if (kind == "listing")
    return stateOfListing(name);
  if (kind == "status")
    return signature(name, Detail::everything);
  if (kind == "entry")
    return stateOfEntry(name);
  if (kind == "date")
    return today();
  if (kind == "file")
    return stateOfFile(name);
  return digest(variablesStartingWith({kind == "variable" ? name + "=" : name}));
}

bool isWritten(StringRef path, const Written &written) {
  while (path.contains('/') && !written.contains(path))
    path = path.rsplit('/').first;
  return written.contains(path);
}

bool isListingAsSeen(const Dependency &seen, const Written &written) {
  const auto comparable = [&](std::vector<std::string> names) {
    llvm::erase_if(names, [&](const std::string &name) {
      return name.empty() || name == "__pycache__" || written.contains(seen.name + "/" + name);
    });
    llvm::sort(names);
    return names;
  };
  llvm::SmallVector<StringRef> names;
  StringRef(seen.state).split(names, '/');
  const auto before = comparable({names.begin(), names.end()});
  const auto now = comparable(namesIn(seen.name));
  return seen.kind == "modules" ? stateOfModules(before) == stateOfModules(now) : before == now;
}

/// Whether it is still as the capture saw it. Of a path that the job wrote, the records from before
/// the write tell that.
bool isAsSeen(const Dependency &seen, const Written &written) {
  if (seen.kind == "variable" || seen.kind == "variables" || isWritten(seen.name, written))
    return true;
  if (seen.kind == "date")
    return seen.state == today();
  if (seen.kind == "listing" || seen.kind == "modules")
    return isListingAsSeen(seen, written);
  const Detail detail = seen.kind == "status"  ? Detail::everything
                        : seen.kind == "entry" ? Detail::nothing
                                               : Detail::files;
  return signature(seen.name, detail) == seen.state;
}

/// An import asks for three native `__init__` files in each package, a seventh of all dependencies.
/// That they are missing follows from the folder's modules or times, where those are a dependency.
/// So does an entry from the status of the same path.
void dropImplied(std::vector<Dependency> &dependencies) {
  llvm::StringSet<> searched, timed;
  for (const Dependency &dependency : dependencies)
    if (dependency.kind == "modules" || dependency.kind == "status")
      (dependency.kind == "modules" ? searched : timed).insert(dependency.name);
  llvm::erase_if(dependencies, [&](const Dependency &dependency) {
    const auto &[kind, name, state] = dependency;
    const StringRef folder = StringRef(name).rsplit('/').first;
    if (state != "missing")
      return kind == "entry" && timed.contains(name);
    return timed.contains(folder) ||
           (name.ends_with(".so") && kind == "installed" && searched.contains(folder));
  });
}

} // namespace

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

const Dependency *firstOutdated(const std::vector<Dependency> &records,
                                const std::function<bool(const Dependency &)> &is_excused) {
  for (const Dependency &seen : records)
    if (seen.kind == "unkeyable" || !(isAsSeen(seen, {}) || is_excused(seen)))
      return &seen;
  return nullptr;
}

std::string settle(std::vector<Dependency> &dependencies, const fs::path &python) {
  std::set<std::tuple<StringRef, StringRef, StringRef>> checked; // Forks repeat each other.
  std::set<std::tuple<std::string, std::string, std::string>> settled;
  Written written;
  bool knows_interpreter = false;
  for (const Dependency &seen : dependencies) {
    if (seen.kind == "unkeyable")
      return seen.name;
    if (seen.kind == "interpreter") {
      std::error_code error;
      knows_interpreter = fs::equivalent(seen.name, python, error);
      continue;
    }
    if (seen.kind == "written") {
      written.insert(seen.name);
      continue;
    }
    if (!checked.emplace(seen.kind, seen.name, seen.state).second)
      continue;
    // The state comes first: a change between the two steps then fails the comparison.
    const std::string present = presentState(seen);
    if (!isAsSeen(seen, written))
      return seen.name + " changed while it ran";
    settled.emplace(seen.kind, seen.name, present);
  }
  if (!knows_interpreter)
    return python.string() +
           " starts an interpreter of its own choice; name that one with --python";
  dependencies.clear();
  for (const auto &[kind, name, state] : settled)
    dependencies.push_back({kind, name, state});
  dropImplied(dependencies);
  return "";
}

} // namespace ddplint
