// Pairs up the ranks' collectives and messages, as their process groups will: by position.
// It is the one matcher: capture routes values with it, the engine predicts with it, and `verify`
// learns from it of a mismatch or a hang when that begins, and not when a timeout ends it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ddplint::runtime {

/// What a collective holds, beyond what its members' signatures say.
struct Contents {
  /// The elements of its input that are one parameter's.
  struct Portion {
    std::int64_t begin = 0, end = 0, parameter = 0;
  };
  std::vector<std::int64_t> sends, receives; ///< Of an all-to-all, in bytes for each member.
  std::vector<Portion> carries;              ///< In ascending order.
};

class Ledger {
public:
  enum class State : std::uint8_t {
    level,     ///< Every member has joined every collective.
    waiting,   ///< Some rank is ahead, and another may still catch up.
    deadlock,  ///< Every rank that is left is in a collective that another has not joined.
    abandoned, ///< A collective needs a rank that has finished.
    mismatch,  ///< Two ranks are in different collectives at the same position.
  };
  static constexpr std::int64_t kNothing = -1;
  static constexpr int kAnyRank = -1;
  /// The ids of the calls that have now met, by rank; empty while one is still missing.
  using Matched = std::vector<std::int64_t>;

  /// A backend sees only sizes, so it adds up two different parameters as readily as one.
  struct Mixing {
    std::int64_t first = 0, second = 0;   ///< The ids of two calls that have met.
    std::vector<std::int64_t> parameters; ///< In pairs that lie at one place.
  };

  explicit Ledger(int ranks) : finished_(static_cast<std::size_t>(ranks)) {}

  /// The members have to agree on `signature`. `id` is the caller's, and grows with time.
  Matched issue(int rank, const std::string &group, std::span<const int> members,
                std::string signature, std::int64_t id, Contents contents = {});
  /// Two groups of one name write their addresses to the same keys of the store: a mismatch.
  void makeGroup(int rank, const std::string &name, std::string group, std::int64_t id);
  /// Messages pair up in order for each group, which includes their tag, and each direction.
  Matched send(int rank, const std::string &group, int to, std::string signature, std::int64_t id);
  Matched receive(int rank, const std::string &group, int from, std::string signature,
                  std::int64_t id);
  void finish(int rank);

  State state() const;
  /// The id of the collective that holds this rank up, or kNothing.
  std::int64_t pending(int rank) const;
  /// Whether another rank is in a collective that this one has not joined.
  bool isAwaited(int rank) const;
  /// The ids of two calls that are at one position and disagree; empty if there are none.
  Matched mismatch() const;
  /// The first, if there was any. It stops no rank.
  const std::optional<Mixing> &mixing() const { return mixing_; }

private:
  struct Entry {
    std::string signature;
    std::int64_t id;
    Contents contents = {};
  };
  struct Maker {
    int rank;
    std::string group;
    std::int64_t id;
  };
  /// Each member's collectives that are not yet paired up.
  using Group = std::map<int, std::deque<Entry>>;

  static Matched mismatchIn(const Group &group);
  static Matched unequalSplitsIn(const Group &group);
  static std::optional<Mixing> mixingIn(const Group &group);
  static bool isOpen(const Group &group);
  void checkRank(int rank) const;
  Matched post(int rank, const std::string &group, int from, int to, Entry entry);

  std::map<std::string, Group> groups_;
  /// Receives from any rank for which no message has come, by rank and group.
  std::map<std::pair<int, std::string>, std::deque<Entry>> open_receives_;
  std::vector<bool> finished_;
  std::map<std::string, Maker> makers_; ///< The first, by the group's name.
  std::vector<Maker> rivals_;           ///< The first two that gave one name to different groups.
  std::optional<Mixing> mixing_;
};

} // namespace ddplint::runtime
