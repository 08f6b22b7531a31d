// What to run, and what to expect of it. python/ddplint/verify/plan.py reads the same names.
#pragma once

#include "config/target_options.h"
#include "verify/expectation.h"

namespace ddplint::verify {

/// Confines the draws of one site. Without a file, it confines every draw.
struct Steer {
  std::string file;
  Frame site;
  double low = 0;
  double high = 1;
  bool first_only = false;
};

struct ReplayedStep {
  struct Part {
    std::int64_t seed = kNone;
    std::vector<Steer> steers;
  };
  std::int64_t number = 0;
  std::int64_t skipped = 0;
  std::vector<Part> ranks; ///< Of the ranks that capture ran.
};

struct RunPlan {
  std::string target;
  std::string kind; ///< "job", "archive" or "script".
  TargetOptions options;
  std::string overlay;
  Setting setting = Setting::plain;
  Strategy strategy = Strategy::ddp;
  int ranks = 2;
  int steps = 0;
  bool timed = false;
  std::vector<ReplayedStep> witness;
  std::vector<ShortEpoch> short_epochs;
  World world;
  bool asks_for_nccl = false;
  Names shards;             ///< Parameters that are no replicas, so their gradients may differ.
  bool is_compiled = false; ///< The prediction knows of `torch.compile`.
  bool compiles = false; ///< The ranks leave it on, though with a backend that builds no kernels.

  Result predicted = Result::unknown;
  Prediction prediction;
  Names reported_rules;
  Names loose_weights; ///< Capture saw these differ, and unless it predicts that, meet again.
  /// Nothing on the way to it is left to data or luck, so a clean run refutes the prediction.
  bool is_certain = false;
};

bool steersDraws(const ReplayedStep &step);

/// As many as the launch has, since its groups and its shares of the data depend on that number.
/// A large launch gets fewer, but those that a failure needs if there is room for them.
int ranksToRun(const Analysis &analysis);

/// Fills in the prediction and the witness for `run.setting`.
void planReplay(const Analysis &analysis, RunPlan &run);

} // namespace ddplint::verify
