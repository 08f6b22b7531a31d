// `[tool.ddplint]` in pyproject.toml; docs/configuration.md lists the keys.
#pragma once

#include "config/selection.h"
#include "config/target_options.h"

#include <filesystem>
#include <optional>

namespace ddplint {

struct ConfiguredTarget {
  std::string target;
  TargetOptions options;
  Selection selection;
};

struct Config {
  std::filesystem::path file;   ///< Empty when the project has no configuration.
  std::filesystem::path folder; ///< Paths in the file are relative to this.
  ConfiguredTarget defaults;    ///< For a target that is not listed; the listed ones start from it.
  std::vector<ConfiguredTarget> targets;
  std::string baseline; ///< Absolute; empty if not set.
};

/// Empty if `file` has no `[tool.ddplint]`. Throws InputError with the file and line of a mistake.
std::optional<Config> readConfig(const std::filesystem::path &file);

/// From the nearest pyproject.toml with the table, in `folder` or above it.
std::optional<Config> findConfig(const std::filesystem::path &folder);

/// Throws InputError with the line if `text`, which is meant for `file`, is no valid TOML.
void requireToml(std::string_view text, const std::filesystem::path &file);

} // namespace ddplint
