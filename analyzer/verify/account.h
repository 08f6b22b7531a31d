// What the ranks reported of one run, before any conclusion is drawn.
#pragma once

#include "report/report.h"

namespace ddplint::verify {

using Names = std::vector<std::string>;
/// The innermost line outside torch, and then the user's own lines that led there.
using Places = std::vector<Place>;

/// A collective that some other member has not joined.
struct OpenCollective {
  std::string operation;
  std::string payload;
  std::string purpose; ///< "job", or DDP's "gradients", "buffers", "buckets" or "constructor".
  std::int64_t step = 0;
  Places places;
  bool at_forward = false; ///< The step returned its loss, so `places` are those of the forward.
  Names carried;           ///< Without DDP, the parameters whose values or gradients it holds.
};

struct Raised {
  std::string message;
  /// "ddp", "backward" or "job"; "usage" for a target that cannot be run, "audit" for our own.
  std::string origin;
  Places places;
};

struct Death {
  int signal = 0;
  int status = 0;
  std::string output;
};

struct RankAccount {
  std::int64_t step = 0; ///< The last that it began, as the job counts them.
  std::int64_t steps_run = 0;
  bool ended_step = false;
  bool finished = false;
  Names unused;                      ///< In the last step that it ended.
  std::vector<std::int64_t> batches; ///< A digest of the inputs of each training forward.
  int missed_steers = 0;
  std::optional<OpenCollective> collective;
  std::optional<Raised> raised;
  std::optional<Death> died;
  Places stack;
};

struct StepAudit {
  std::int64_t step = 0;
  bool losses_differ = false;
  Names differs;
  Names unused_somewhere;
  Names unused_everywhere;
};

/// Two collectives met that had different parameters in one place.
struct Mixing {
  std::int64_t step = 0;
  std::string operation;
  Names parameters; ///< One of each rank's.
  Places places;
};

/// The state that differed between the ranks as they began a forward or a backward together.
struct StateAudit {
  std::int64_t step = 0;
  Names weights; ///< Those that a wrapper or an optimizer holds.
  Names others; ///< Buffers, other models, optimizers and loss scales, which may differ on purpose.
};

struct Account {
  enum class End : std::uint8_t { finished, stopped, mismatch, abandoned, deadlock, idle, timeout };
  End end = End::finished;
  std::string backend;
  std::string gpu; ///< The name of rank 0's.
  bool shares_gpu = false;
  int ranks_per_node = 0; ///< As the job was told; 0 if it never started its group.
  std::vector<RankAccount> ranks;
  /// The ranks when one first ended a step while another waited for it; empty if none did.
  std::vector<RankAccount> parting;
  std::vector<StepAudit> audits;
  std::optional<Mixing> mixing; ///< The first.
  std::vector<StateAudit> states;
  /// Of a timed run: each step's seconds, with the same seed at the same position.
  std::vector<double> seconds_default;
  std::vector<double> seconds_find_unused;
};

Account parseAccount(std::string_view json);

} // namespace ddplint::verify
