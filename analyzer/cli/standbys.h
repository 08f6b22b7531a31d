// The Pythons that `--watch` starts ahead of a save, so that their libraries are imported by then.
#pragma once

#include "cli/progress.h"
#include "support/sandbox.h"

#include <map>
#include <set>

namespace ddplint {

/// What one sandboxed Python is started for.
struct Capture {
  std::vector<std::string> command; ///< Up to its sandbox's folder.
  std::vector<std::string> targets;
  int timeout = 0; ///< Seconds for each target.
  std::filesystem::path folder = std::filesystem::current_path();

  auto operator<=>(const Capture &) const = default;

  std::vector<std::string> commandIn(const Sandbox &sandbox) const;
  double seconds() const { return timeout * static_cast<double>(targets.size()); }
};

class Standbys {
public:
  explicit Standbys(bool verbose) : verbose_(verbose) {}

  /// Has a Python stand by for each of the first few captures, and for no other. `source_folders`
  /// are those in which files are likely to be saved.
  void prepare(const std::vector<Capture> &captures,
               const std::set<std::filesystem::path> &source_folders);

  /// The sandbox in which `wanted`, which are among the capture's targets, have been run. Null if
  /// no Python stood by for it, or if what that had read or imported is out of date.
  std::unique_ptr<Sandbox> run(const Capture &capture, const std::vector<std::string> &wanted,
                               const std::function<Progress(const Sandbox &)> &show);

private:
  struct Standby {
    /// What the source folders held when it started.
    std::map<std::filesystem::path, std::set<std::string>> names;
    std::unique_ptr<Sandbox> sandbox;

    /// Empty if it is not.
    std::string whyOutdated() const;
  };

  std::map<Capture, Standby> waiting_;
  bool verbose_;
};

} // namespace ddplint
