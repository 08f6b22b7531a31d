// From the targets on a command line to their graphs.
#pragma once

#include "config/target_options.h"

#include <optional>

namespace ddplint {

struct LoadedTarget {
  std::string target;
  std::optional<Graph> graph;
  std::string error;   ///< Why there is no graph.
  std::string overlay; ///< A folder of edited files that an eager job sees in place of its own.
};

/// One result for each target, in order. A target that cannot be loaded does not stop the others.
std::vector<LoadedTarget> loadTargets(const std::vector<std::string> &targets,
                                      const TargetOptions &options,
                                      const std::vector<std::string> &overlays = {});

} // namespace ddplint
