// Pairs up the collectives that the ranks announce, as their process groups will: by position.
// So a mismatch or a hang is known when it begins, and not when a timeout ends it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace ddplint::runtime {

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

  explicit Ledger(int ranks) : finished_(static_cast<std::size_t>(ranks)) {}

  /// The members have to agree on `signature`. `id` is the caller's, and grows with time.
  void issue(int rank, const std::string &group, std::span<const int> members,
             std::string signature, std::int64_t id);
  void finish(int rank);

  State state() const;
  /// The id of the collective that holds this rank up, or kNothing.
  std::int64_t pending(int rank) const;
  /// Whether another rank is in a collective that this one has not joined.
  bool isAwaited(int rank) const;

private:
  struct Entry {
    std::string signature;
    std::int64_t id;
  };
  /// Each member's collectives that are not yet paired up.
  using Group = std::map<int, std::deque<Entry>>;

  static bool isMismatched(const Group &group);
  static bool isOpen(const Group &group);
  void checkRank(int rank) const;

  std::map<std::string, Group> groups_;
  std::vector<bool> finished_;
};

} // namespace ddplint::runtime
