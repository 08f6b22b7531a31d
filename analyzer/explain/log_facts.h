// What a log says, before any conclusion is drawn. Its size depends on the number of ranks and
// on the Flight Recorder's buffer, not on the length of the log.
#pragma once

#include "graph/graph.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace ddplint::explain {

inline constexpr int kUnknownRank = -1;

enum class Symptom : std::uint8_t {
  // DDP's own errors.
  different_models,
  refused,
  marked_twice,
  graph_changed,
  undefined_gradient,
  gradient_layout,
  internal_assert,
  unfinished_reduction,
  // What a rank sees of another that does not keep step.
  collective_mismatch,
  hang,
  peer_lost,
  backend_error,
  // Errors that end one rank, and whose cause is known.
  setup_failed,
  rejected_call,
  sharding_error,
  changed_in_place,
  // Deaths whose cause the log does not give. DDP may or may not have a part in them.
  out_of_memory,
  exception,
  killed,
};

inline bool isStall(Symptom symptom) {
  return symptom >= Symptom::collective_mismatch && symptom <= Symptom::backend_error;
}

/// Whether the analysis of a job can say anything about it.
inline bool bearsOnTarget(Symptom symptom) {
  return symptom < Symptom::out_of_memory && symptom != Symptom::backend_error &&
         symptom != Symptom::setup_failed;
}

struct LogPlace {
  std::string file;
  std::int64_t line = 0; ///< 0 in a dump, which has no lines.

  auto operator<=>(const LogPlace &) const = default;
};

struct Meaning;

struct Sighting {
  LogPlace place;
  std::string quote;
  const Meaning *meaning = nullptr; ///< Where the wording alone gives one.
};

/// The parameters that one rank reported as having no gradient.
struct MissingGradients {
  std::vector<int> indices;       ///< Ascending.
  std::vector<std::string> names; ///< Sorted, so not in step with `indices`. Only in debug mode.
  bool cut_short = false;         ///< There may be more indices than these.
};

/// Who ran a collective, or waited for the other ranks.
enum class Caller : std::uint8_t {
  user,
  init_process_group,
  new_group,
  ddp_constructor,
  ddp_buffers,
  ddp_forward,
  backward,
  fsdp,
  deepspeed,
};

struct Call {
  LogPlace place;       ///< The innermost frame that is not in a library.
  std::string function; ///< Of torch.distributed, such as `all_gather_object`.
  Caller caller = Caller::user;

  auto operator<=>(const Call &) const = default;
};

/// Where one rank stood in its sequence of collectives.
struct Progress {
  bool waiting = false;  ///< It timed out or was refused in the collective described here.
  bool hearsay = false;  ///< Only another rank's message says so.
  std::string group;     ///< Sequence numbers compare only within a process group.
  std::string operation; ///< In lower case.
  std::string size;
  Call call;
  std::optional<std::int64_t> sequence, enqueued, completed;
};

/// A wait for a key that another rank was to put into the store, as ranks do to set up a group.
struct StoreWait {
  Call call;
  bool for_communicator = false;     ///< NCCL sets one up in a group's first collective.
  int awaited_member = kUnknownRank; ///< Counted within the group.
  bool member_is_rank = false;
};

struct Collective {
  std::string operation;
  std::string size; ///< Empty if the ranks need not agree on it.
  Call call;

  auto operator<=>(const Collective &) const = default;
};

/// One entry of a Flight Recorder dump.
struct Issued {
  enum class State : std::uint8_t { finished, pending, unknown };
  std::int64_t sequence = 0;
  const Collective *collective = nullptr;
  State state = State::unknown;
  std::int64_t time = 0;
};

/// A group that has two backends numbers the collectives of each apart.
struct GroupName {
  std::string name;
  std::string backend;

  auto operator<=>(const GroupName &) const = default;
};

struct Dump {
  std::string file;
  std::map<GroupName, std::vector<Issued>> groups;   ///< Ascending, and never empty.
  std::optional<Issued> pending_transfer;            ///< Its first send or receive that hangs.
  std::optional<std::int64_t> last_in_default_group; ///< Known even if no entry is left.
  bool is_whole = false;                             ///< No entry has been overwritten.
  bool has_lines = false;
};

struct LogFacts {
  std::map<std::pair<Symptom, int>, Sighting> sightings; ///< One for each symptom and rank.
  std::map<int, MissingGradients> missing;               ///< By rank.
  std::map<int, std::string> marked_twice;               ///< Index to name, which may be empty.
  std::optional<Setting> setting;                        ///< Where the wording gives it away.
  std::map<int, Progress> progress;                      ///< By rank.
  std::set<int> blamed;                                  ///< Ranks that torch itself names as late.
  std::set<int> ranks;                                   ///< Every rank that the log mentions.
  std::set<std::string> stalled_files;   ///< Those in which a rank waited for another or lost it.
  std::int64_t sighting_count = 0;       ///< With repeats.
  std::optional<StoreWait> store_wait;   ///< The first.
  std::optional<Sighting> store_warning; ///< Of a timeout that the job may have survived.
  bool module_order_varies = false;      ///< FSDP or DeepSpeed warned that it does.
  std::map<int, Dump> dumps;             ///< By rank.
  /// Of each process group that a dump lists, by its name and then by the text of the list. Groups
  /// that one split made have the same name.
  std::map<std::string, std::map<std::string, std::set<int>, std::less<>>> members;
  /// What the dumps' entries point at. Most steps and ranks repeat the same few.
  std::shared_ptr<std::set<Collective>> collectives = std::make_shared<std::set<Collective>>();
  std::map<std::string, std::string> skipped_files; ///< With the reason.

  bool has(Symptom symptom) const {
    const auto found = sightings.lower_bound({symptom, kUnknownRank});
    return found != sightings.end() && found->first.first == symptom;
  }
};

} // namespace ddplint::explain
