// The command line and pyproject.toml together decide what is checked, and how.
#pragma once

#include "cli/targets.h"
#include "config/config.h"

namespace ddplint {

struct ProjectOptions {
  std::vector<std::string> targets; ///< All configured ones if empty.
  TargetOptions target;
  bool weights_given = false;
  bool timeout_given = false;
  std::vector<std::string> select;
  std::vector<std::string> ignore;
  std::vector<std::string> library_options; ///< They become part of each library target.
  std::string config;
  bool isolated = false;
  std::string baseline;
};

struct Project {
  std::vector<ConfiguredTarget> targets;
  std::filesystem::path baseline; ///< Absolute.
  bool baseline_named = false;    ///< By the user, so it is a mistake if the file is missing.
  bool is_whole = false;          ///< These are all of the project's targets.
};

/// Without targets on the command line, this moves to the configuration's folder, so that jobs run
/// alike from wherever ddplint is started. Throws InputError.
Project openProject(const ProjectOptions &options);

/// As loadTargets, for targets that each have options of their own.
std::vector<LoadedTarget> loadConfigured(const std::vector<ConfiguredTarget> &targets,
                                         const LoadContext &context = {});

/// The Pythons that loadConfigured would start if the cache were empty.
std::vector<Capture> capturesOf(const Project &project);

} // namespace ddplint
