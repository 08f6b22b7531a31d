// How one target is loaded and launched. The command line and pyproject.toml both fill this in.
#pragma once

#include "graph/graph.h"

namespace ddplint {

/// What `--strategy` takes.
inline constexpr std::array<std::string_view, 5> kShardings{"fsdp1", "fsdp2", "zero1", "zero2",
                                                            "zero3"};

struct TargetOptions {
  std::string python;
  std::vector<std::string> loss;
  std::vector<std::string> inputs;
  std::string weights = "auto";
  std::string strategy; ///< How to shard a job's model; empty to wrap it in DDP.
  int timeout = 600;    ///< Seconds for each eager job.
  bool find_unused_parameters = false;
  bool static_graph = false;

  std::string script_log; ///< Where to keep what a training script prints.

  std::string cache_dir; ///< The user's cache folder if empty.
  bool no_cache = false;
  bool verbose = false; ///< Say on standard error what the cache did.

  bool operator==(const TargetOptions &) const = default;

  /// DDP treats both flags together as static_graph alone.
  Setting setting() const {
    return static_graph             ? Setting::static_graph
           : find_unused_parameters ? Setting::find_unused_parameters
                                    : Setting::plain;
  }
};

} // namespace ddplint
