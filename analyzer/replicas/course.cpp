#include "replicas/course.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ddplint {
namespace {

/// The position of the last value with this digest, or -1.
std::ptrdiff_t lastPosition(const Course::Values &values, const std::string &digest) {
  std::ptrdiff_t position = std::ssize(values) - 1;
  while (position >= 0 && values[position]->digest != digest)
    --position;
  return position;
}

const Held *valueAt(const Course::Values &values, std::ptrdiff_t position) {
  return position < std::ssize(values) ? values[position] : nullptr;
}

/// A write that changes nothing, as a clamp often does, gives no value.
bool wasGiven(const Course::Values &values, const std::string &digest) {
  const auto gives = [&](const Held *old, const Held *held) {
    return isWrite(held) && held->digest == digest && old->digest != digest;
  };
  return std::ranges::adjacent_find(values, gives) != values.end();
}

} // namespace

bool isWrite(const Held *held) {
  using enum Held::Moment;
  return held != nullptr &&
         (held->moment == written || held->moment == replaced || held->moment == received);
}

std::map<Id, Course> Course::allIn(const Trail &trail) {
  std::map<Id, Course> courses;
  for (std::size_t rank = 0; rank < trail.values.size(); ++rank)
    for (const Held &held : trail.values[rank]) {
      std::vector<Values> &values = courses[held.piece].values_;
      values.resize(trail.values.size());
      values[rank].push_back(&held);
    }
  return courses;
}

const Held *Course::first(int rank, Held::Moment moment) const {
  const auto found =
      llvm::find_if(values_[rank], [&](const Held *held) { return held->moment == moment; });
  return found == values_[rank].end() ? nullptr : *found;
}

std::optional<int> Course::rankWith(Held::Moment moment) const {
  for (int rank = 0; rank < std::ssize(values_); ++rank)
    if (first(rank, moment) != nullptr)
      return rank;
  return std::nullopt;
}

std::optional<std::pair<int, int>> Course::ranksApart() const {
  const std::optional<int> rank = rankWith(Held::Moment::end);
  if (!rank)
    return std::nullopt;
  const Held &own = *first(*rank, Held::Moment::end);
  std::optional<std::pair<int, int>> apart;
  for (int other = *rank + 1; other < std::ssize(values_); ++other)
    if (const Held *theirs = first(other, Held::Moment::end)) {
      if (theirs->size != own.size)
        return std::nullopt;
      if (!apart && theirs->digest != own.digest)
        apart = {*rank, other};
    }
  return apart;
}

bool Course::meets() const {
  const auto is_common = [&](const Held *held) {
    return llvm::all_of(values_, [&](const Values &values) {
      return values.empty() || lastPosition(values, held->digest) >= 0;
    });
  };
  return llvm::any_of(values_, [&](const Values &each) { return llvm::any_of(each, is_common); });
}

bool Course::meetsSince(const Course &before) const {
  const auto is_common = [&](const Held *held) {
    return llvm::all_of(llvm::zip(before.values_, values_), [&](const auto &both) {
      const auto &[earlier, later] = both;
      return wasGiven(earlier, held->digest) || wasGiven(later, held->digest);
    });
  };
  return llvm::any_of(values_, [&](const Values &each) {
    return llvm::any_of(
        each, [&](const Held *held) { return wasGiven(each, held->digest) && is_common(held); });
  });
}

std::array<const Held *, 2> Course::firstApart(int rank, int other) const {
  for (std::ptrdiff_t own = std::ssize(values_[rank]) - 1; own >= 0; --own)
    if (const auto theirs = lastPosition(values_[other], values_[rank][own]->digest); theirs >= 0)
      return {valueAt(values_[rank], own + 1), valueAt(values_[other], theirs + 1)};
  return {};
}

std::optional<std::array<const Held *, 2>> Course::firstUnlike(int rank, int other) const {
  for (std::ptrdiff_t position = 0;; ++position) {
    const std::array pair{valueAt(values_[rank], position), valueAt(values_[other], position)};
    if (pair[0] == nullptr && pair[1] == nullptr)
      return std::nullopt;
    if (pair[0] == nullptr || pair[1] == nullptr || pair[0]->digest != pair[1]->digest)
      return pair;
  }
}

} // namespace ddplint
