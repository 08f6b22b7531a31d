// From the targets on a command line to their graphs.
#pragma once

#include "cli/standbys.h"
#include "config/target_options.h"
#include "report/report.h"
#include "support/target.h"

#include <functional>
#include <optional>

namespace ddplint {

/// All that a report needs of a script's graph, which can take far longer to read and judge.
struct JudgedScript {
  TargetReport report; ///< Before any finding is silenced.
  std::vector<std::string> sources;
};

/// The user's files that ran.
std::vector<std::string> ownSources(const Graph &graph);

struct LoadedTarget {
  std::string target;
  TargetKind kind = TargetKind::job;
  std::optional<Graph> graph;
  std::string error;   ///< Why there is no graph.
  std::string overlay; ///< A folder of edited files that an eager job sees in place of its own.
  std::optional<JudgedScript> judged; ///< Only without `needs_graphs`; there may then be no graph.

  /// Whether it was captured from Python source, so that an edit can be tried on it.
  bool isCode() const { return graph && (kind == TargetKind::job || kind == TargetKind::script); }
};

struct LoadContext {
  /// One for each target, or none.
  std::vector<std::string> overlays;
  /// Whether Ctrl-C gives the graphs so far, and does not end the command.
  bool survives_interrupt = false;
  /// Gets a script's graph so far, in another thread, and returns the lines to show for it.
  std::function<std::string(const std::string &target, const Graph &graph)> preview;
  bool needs_graphs = true;
  Standbys *standbys = nullptr; ///< Not with overlays.
};

/// One result for each target, in order. A target that cannot be loaded does not stop the others.
std::vector<LoadedTarget> loadTargets(const std::vector<std::string> &targets,
                                      const TargetOptions &options,
                                      const LoadContext &context = {});

/// The Pythons that loadTargets would start if the cache were empty.
std::vector<Capture> capturesOf(const std::vector<std::string> &targets,
                                const TargetOptions &options);

} // namespace ddplint
