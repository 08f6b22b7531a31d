// What a log says, before any conclusion is drawn. Its size depends on the number of ranks, not on
// the length of the log.
#pragma once

#include "graph/graph.h"

#include <cstdint>
#include <map>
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
  internal_assert,
  unfinished_reduction,
  // What a rank sees of another that does not keep step.
  collective_mismatch,
  hang,
  peer_lost,
  // Deaths that DDP has no part in.
  out_of_memory,
  exception,
  killed,
};

inline bool isDeath(Symptom symptom) { return symptom >= Symptom::out_of_memory; }
inline bool isStall(Symptom symptom) {
  return symptom >= Symptom::collective_mismatch && !isDeath(symptom);
}

struct LogPlace {
  std::string file;
  std::int64_t line = 0;
};

struct Sighting {
  LogPlace place;
  std::string quote;
};

/// The parameters that one rank reported as having no gradient.
struct MissingGradients {
  std::vector<int> indices;       ///< Ascending.
  std::vector<std::string> names; ///< Sorted, so not in step with `indices`. Only in debug mode.
  bool cut_short = false;         ///< There may be more indices than these.
};

/// Where one rank stood in its sequence of collectives.
struct Progress {
  bool waiting = false;  ///< It timed out or was refused in the collective described here.
  bool hearsay = false;  ///< Only another rank's message says so.
  std::string group;     ///< Sequence numbers compare only within a process group.
  std::string operation; ///< In lower case.
  std::string size;
  LogPlace call; ///< The innermost frame of its traceback that is not in a library.
  std::optional<std::int64_t> sequence, enqueued, completed;
};

struct LogFacts {
  std::map<std::pair<Symptom, int>, Sighting> sightings; ///< One for each symptom and rank.
  std::map<int, MissingGradients> missing;               ///< By rank.
  std::map<int, std::string> marked_twice;               ///< Index to name, which may be empty.
  std::optional<Setting> setting;                        ///< Where the wording gives it away.
  std::map<int, Progress> progress;                      ///< By rank.
  std::set<int> blamed;                                  ///< Ranks that torch itself names as late.
  std::set<int> ranks;                                   ///< Every rank that the log mentions.
  std::set<std::string> stalled_files; ///< Those in which a rank waited for another or lost it.
  std::int64_t sighting_count = 0;     ///< With repeats.
  std::vector<std::string> skipped_files;

  bool has(Symptom symptom) const {
    const auto found = sightings.lower_bound({symptom, kUnknownRank});
    return found != sightings.end() && found->first.first == symptom;
  }
};

} // namespace ddplint::explain
