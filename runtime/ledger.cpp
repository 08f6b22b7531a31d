#include "ledger.h"

#include <algorithm>
#include <stdexcept>

namespace ddplint::runtime {

void Ledger::checkRank(int rank) const {
  if (rank < 0 || static_cast<std::size_t>(rank) >= finished_.size())
    throw std::runtime_error("there is no rank " + std::to_string(rank));
}

bool Ledger::isMismatched(const Group &group) {
  const std::string *first = nullptr;
  for (const auto &[rank, entries] : group) {
    if (entries.empty())
      continue;
    if (first != nullptr && *first != entries.front().signature)
      return true;
    first = &entries.front().signature;
  }
  return false;
}

bool Ledger::isOpen(const Group &group) {
  return std::any_of(group.begin(), group.end(),
                     [](const auto &member) { return !member.second.empty(); });
}

void Ledger::issue(int rank, const std::string &group, std::span<const int> members,
                   std::string signature, std::int64_t id) {
  checkRank(rank);
  for (const int member : members)
    checkRank(member);
  Group &queues = groups_[group];
  for (const int member : members)
    queues.try_emplace(member);
  queues[rank].push_back({std::move(signature), id});

  const auto is_behind = [](const auto &member) { return member.second.empty(); };
  if (std::none_of(queues.begin(), queues.end(), is_behind) && !isMismatched(queues))
    for (auto &[member, entries] : queues)
      entries.pop_front();
}

void Ledger::finish(int rank) {
  checkRank(rank);
  finished_[rank] = true;
}

Ledger::State Ledger::state() const {
  bool open = false;
  for (const auto &[name, group] : groups_) {
    if (isMismatched(group))
      return State::mismatch;
    open |= isOpen(group);
  }
  if (!open)
    return State::level;
  bool any_free = false;
  for (int rank = 0; static_cast<std::size_t>(rank) < finished_.size(); ++rank) {
    if (finished_[rank] && isAwaited(rank))
      return State::abandoned;
    any_free |= !finished_[rank] && pending(rank) == kNothing;
  }
  return any_free ? State::waiting : State::deadlock;
}

std::int64_t Ledger::pending(int rank) const {
  std::int64_t earliest = kNothing;
  for (const auto &[name, group] : groups_) {
    const auto member = group.find(rank);
    if (member == group.end() || member->second.empty())
      continue;
    const std::int64_t id = member->second.front().id;
    if (isMismatched(group))
      return id;
    earliest = earliest == kNothing ? id : std::min(earliest, id);
  }
  return earliest;
}

bool Ledger::isAwaited(int rank) const {
  return std::any_of(groups_.begin(), groups_.end(), [&](const auto &named) {
    const auto member = named.second.find(rank);
    return member != named.second.end() && member->second.empty() && isOpen(named.second);
  });
}

} // namespace ddplint::runtime
