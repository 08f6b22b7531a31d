#include "cli/standbys.h"

#include "cache/dependency.h"
#include "cache/state.h"
#include "report/text.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/STLExtras.h>

#include <iostream>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

/// Each holds its libraries in memory.
constexpr std::size_t kMostStandbys = 4;

std::set<std::string> sortedNamesIn(const fs::path &folder) {
  const std::vector<std::string> names = namesIn(folder);
  return {names.begin(), names.end()};
}

} // namespace

std::vector<std::string> Capture::commandIn(const Sandbox &sandbox) const {
  std::vector<std::string> whole = command;
  whole.insert(whole.end(), {"--", sandbox.folder()});
  whole.insert(whole.end(), targets.begin(), targets.end());
  return whole;
}

void Standbys::prepare(const std::vector<Capture> &captures,
                       const std::set<fs::path> &source_folders) {
  const auto first = llvm::ArrayRef<Capture>(captures).take_front(kMostStandbys);
  std::erase_if(waiting_, [&](const auto &each) { return !llvm::is_contained(first, each.first); });
  for (const Capture &capture : first) {
    if (waiting_.contains(capture))
      continue;
    Standby standby{.sandbox = std::make_unique<Sandbox>()};
    std::error_code error;
    for (const fs::path &folder : source_folders)
      standby.names[fs::canonical(folder, error)] = sortedNamesIn(folder);
    standby.sandbox->standBy(capture.commandIn(*standby.sandbox), capture.seconds());
    waiting_.emplace(capture, std::move(standby));
  }
}

std::unique_ptr<Sandbox> Standbys::run(const Capture &capture,
                                       const std::vector<std::string> &wanted,
                                       const std::function<Progress(const Sandbox &)> &show) {
  const auto found = waiting_.extract(capture);
  if (!found)
    return nullptr;
  std::unique_ptr<Sandbox> &sandbox = found.mapped().sandbox;
  std::string why_not;
  try {
    why_not = found.mapped().whyOutdated();
    if (why_not.empty()) {
      const Progress progress = show(*sandbox);
      if (!sandbox->resume(wanted, capture.timeout))
        why_not = "its first imports changed, or it could not wait for the save";
    }
  } catch (const InputError &error) {
    why_not = error.what();
  }
  if (verbose_)
    for (const std::string &target : wanted)
      std::cerr << "ddplint: " << shortTarget(target) << ": "
                << (why_not.empty() ? "started before the save"
                                    : "started anew, since " + printable(why_not))
                << '\n';
  return why_not.empty() ? std::move(sandbox) : nullptr;
}

std::string Standbys::Standby::whyOutdated() const {
  // Many editors save by renaming, which changes the times of a folder that imports have searched.
  const auto holds_same_names = [&](const Dependency &seen) {
    std::error_code error;
    const auto before = names.find(fs::canonical(seen.name, error));
    return !error && before != names.end() && before->second == sortedNamesIn(seen.name);
  };
  const std::vector<Dependency> records = parseDependencies(readFile(sandbox->reads()));
  const Dependency *outdated = firstOutdated(records, holds_same_names);
  if (outdated == nullptr)
    return "";
  return outdated->kind == "unkeyable" ? outdated->name : outdated->name + " changed";
}

} // namespace ddplint
