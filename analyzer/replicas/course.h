// What became of one piece of state in one run of a step.
#pragma once

#include "replicas/parting.h"

#include <map>
#include <optional>

namespace ddplint {

/// By the job or by a collective. False for null.
bool isWrite(const Held *held);

class Course {
public:
  using Values = std::vector<const Held *>;

  /// By piece.
  static std::map<Id, Course> allIn(const Trail &trail);

  /// Empty for a rank that does not hold the piece.
  const Values &on(int rank) const { return values_[rank]; }
  const Held *first(int rank, Held::Moment moment) const;
  /// The first rank that has such a value, if any does.
  std::optional<int> rankWith(Held::Moment moment) const;

  /// Two ranks that end the step with different values. Tensors of different sizes are shards or
  /// caches, and not copies of one thing.
  std::optional<std::pair<int, int>> ranksApart() const;
  /// Whether there is a value that all the ranks held at some time in the step.
  bool meets() const;
  /// Whether one rank was given a value here that each other was given, here or just before.
  bool meetsSince(const Course &before) const;
  /// The first value of each rank after the last one that both held; null where none follows.
  std::array<const Held *, 2> firstApart(int rank, int other) const;
  /// The first values that differ, where each rank's are taken in order; null for a missing one.
  std::optional<std::array<const Held *, 2>> firstUnlike(int rank, int other) const;

private:
  std::vector<Values> values_;
};

} // namespace ddplint
