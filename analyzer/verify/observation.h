// What a run showed, and what that means for its prediction.
#pragma once

#include "verify/account.h"
#include "verify/plan.h"

namespace ddplint::verify {

struct Observation {
  enum class Status : std::uint8_t { confirmed, contradicted, not_reached };
  Setting setting = Setting::plain;
  Status status = Status::not_reached;
  std::string reason; ///< Why it was not reached.

  std::string outcome;   ///< "ok", the name of a failure, or "error: " and a headline.
  bool could_run = true; ///< False if something other than the job or DDP ended it.
  std::int64_t step = 0; ///< In which it failed; 0 for the constructor and for a clean run.
  std::int64_t steps_run = 0;
  bool replayed = false;
  std::vector<Note> notes; ///< What each rank raised, or where it was.

  Names differing; ///< These three hold whatever some step showed.
  Names unused_on_some_ranks;
  Names unused_on_all_ranks;
  Names parted;              ///< The state that differed when the replicas were first seen apart.
  bool same_batches = false; ///< Two ranks gave their models the same batches.
  bool repeated_batches = false; ///< A rank's batches began again, in the same order.

  std::string backend;
  std::string gpu;
  bool shares_gpu = false;
  std::size_t ranks = 0;
  std::vector<std::string> differences; ///< From the user's own launch.

  bool isClean() const { return outcome == "ok"; }
};
const char *name(Observation::Status status);

Observation observe(const RunPlan &run, Account account);

/// What find_unused_parameters adds to a step. Times are in seconds.
struct Cost {
  std::string error; ///< If set, it was not measured.
  std::size_t steps = 0;
  double step_median = 0; ///< Without the flag.
  /// The quartiles of the differences between steps that had the same seed.
  double extra_low = 0;
  double extra_median = 0;
  double extra_high = 0;
};

Cost measureCost(const RunPlan &run, const Account &account);

/// All that `verify` adds to a target's report.
struct Verification {
  std::vector<Observation> observations;
  std::optional<Cost> cost;
  std::string fix; ///< The name of the one that was applied.
};

} // namespace ddplint::verify
