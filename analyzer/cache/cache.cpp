// An entry is a checksum line, a line with the size of the dependencies, those, and the answer.
#include "cache/cache.h"

#include "cache/dependency.h"
#include "cache/state.h"
#include "report/text.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Program.h>

#include <iostream>
#include <unistd.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxBytes = std::uintmax_t{256} << 20;
constexpr const char *kExtension = ".ddplint-entry";

fs::path chooseFolder(const TargetOptions &options) {
  if (options.no_cache || !environmentValue("DDPLINT_NO_CACHE").empty())
    return {};
  if (!options.cache_dir.empty())
    return options.cache_dir;
  if (fs::path chosen = environmentValue("DDPLINT_CACHE_DIR"); !chosen.empty())
    return chosen;
  const fs::path base = userCacheFolder();
  return base.empty() ? base : base / "answers";
}

std::string describe(const Dependency &dependency) {
  return dependency.kind == "variables" ? "a variable " + dependency.name + "*" : dependency.name;
}

/// A folder that was there already may be the user's own, so only a new one is marked as a cache.
void makeFolder(const fs::path &folder) {
  if (!fs::create_directories(folder))
    return;
  writeFile(folder / ".gitignore", "*\n");
  writeFile(folder / "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n");
}

} // namespace

Cache::Cache(const TargetOptions &options, const std::vector<std::string> &command,
             const std::string &variables)
    : folder_(chooseFolder(options)), verbose_(options.verbose) {
  if (folder_.empty())
    return;
  try {
    const auto found = llvm::sys::findProgramByName(command.front());
    python_ = fs::absolute(found ? *found : command.front());
    static const std::string build = digest(readFile("/proc/self/exe"));
    // Native code and the interpreter's own start read these, where no hook sees it.
    const std::string native =
        variablesStartingWith({"PYTHON", "PYTORCH", "TORCH", "ATEN_", "LD_", "LANG=", "LC_",
                               "HOME=", "TZ=", "OMP_", "MKL_", "NPY_", "GLOO_"});
    context_ = llvm::join_items('\0', build, python_.string(), fs::current_path().string(), native,
                                variables, stateOfMachine(),
                                llvm::join(command, llvm::StringRef("\0", 1)));
    makeFolder(folder_);
    writable_ = access(folder_.c_str(), W_OK) == 0;
  } catch (const std::runtime_error &) {
    folder_.clear();
  }
}

fs::path Cache::entryOf(const std::string &target) const {
  return folder_ / (digest(context_ + '\0' + target) + kExtension);
}

void Cache::say(const std::string &target, const std::string &what) const {
  if (verbose_)
    std::cerr << "ddplint: " << shortTarget(target) << ": " << printable(what) << '\n';
}

std::optional<std::string> Cache::find(const std::string &target) const {
  const auto miss = [&](const std::string &why) {
    say(target, why);
    return std::nullopt;
  };
  if (folder_.empty())
    return miss("the cache is off, or its folder cannot be made");
  std::string entry;
  try {
    entry = readFile(entryOf(target));
  } catch (const InputError &) {
    return miss("not in the cache");
  }
  const auto [checksum, body] = llvm::StringRef(entry).split('\n');
  const auto [header, content] = body.split('\n');
  std::size_t size = 0;
  if (checksum != digest(body) || header.getAsInteger(10, size))
    return miss("its cache entry is damaged");
  const std::vector<Dependency> dependencies = parseDependencies(content.take_front(size));
  if (const Dependency *changed = firstChanged(dependencies))
    return miss("out of date, since " + describe(*changed) + " changed");
  std::error_code ignored;
  fs::last_write_time(entryOf(target), fs::file_time_type::clock::now(), ignored);
  say(target, "answered from the cache");
  entry.erase(0, entry.size() - content.substr(size).size());
  return entry;
}

void Cache::store(const std::string &target, const std::string &answer,
                  const fs::path &reads) const {
  if (!writable_)
    return;
  try {
    std::vector<Dependency> dependencies = parseDependencies(readFile(reads));
    if (const std::string why = settle(dependencies, python_); !why.empty())
      return say(target, "not kept in the cache: " + why);
    const std::string kept = formatDependencies(dependencies);
    const std::string body = std::to_string(kept.size()) + "\n" + kept + answer;
    writeFile(entryOf(target), digest(body) + "\n" + body);
    prune();
  } catch (const std::runtime_error &error) {
    say(target, std::string("not kept in the cache: ") + error.what());
  }
}

/// Removes the entries that were used longest ago. Another run may be removing them too.
void Cache::prune() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder_))
    if (entry.path().extension() == kExtension)
      entries.emplace_back(entry.last_write_time(error), entry.path());
  llvm::sort(entries, std::greater());
  std::uintmax_t bytes = 0;
  for (const auto &[time, path] : entries)
    if (const std::uintmax_t size = fs::file_size(path, error);
        !error && (bytes += size) > kMaxBytes)
      fs::remove(path, error);
}

} // namespace ddplint
