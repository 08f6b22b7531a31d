#include "ledger.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace ddplint::runtime {
namespace {

std::string channelOf(const std::string &group, int from, int to) {
  return group + " from " + std::to_string(from) + " to " + std::to_string(to);
}

std::vector<std::int64_t> mixedParameters(const Contents &first, const Contents &second) {
  std::vector<std::int64_t> parameters;
  auto mine = first.carries.begin();
  auto theirs = second.carries.begin();
  while (mine != first.carries.end() && theirs != second.carries.end()) {
    if (mine->parameter != theirs->parameter && mine->begin < theirs->end &&
        theirs->begin < mine->end)
      parameters.insert(parameters.end(), {mine->parameter, theirs->parameter});
    mine->end < theirs->end ? ++mine : ++theirs;
  }
  return parameters;
}

} // namespace

void Ledger::checkRank(int rank) const {
  if (rank < 0 || static_cast<std::size_t>(rank) >= finished_.size())
    throw std::runtime_error("there is no rank " + std::to_string(rank));
}

Ledger::Matched Ledger::mismatchIn(const Group &group) {
  const Entry *first = nullptr;
  for (const auto &[rank, entries] : group) {
    if (entries.empty())
      continue;
    if (first == nullptr)
      first = &entries.front();
    if (first->signature != entries.front().signature)
      return {first->id, entries.front().id};
  }
  return first != nullptr && !first->contents.sends.empty() ? unequalSplitsIn(group) : Matched{};
}

Ledger::Matched Ledger::unequalSplitsIn(const Group &group) {
  std::vector<const Entry *> calls; // By position among the members.
  for (const auto &[rank, entries] : group)
    calls.push_back(entries.empty() ? nullptr : &entries.front());
  for (std::size_t from = 0; from < calls.size(); ++from)
    for (std::size_t to = 0; to < calls.size(); ++to) {
      if (from == to || calls[from] == nullptr || calls[to] == nullptr)
        continue;
      const std::vector<std::int64_t> &sends = calls[from]->contents.sends;
      const std::vector<std::int64_t> &receives = calls[to]->contents.receives;
      if (to < sends.size() && from < receives.size() && sends[to] != receives[from])
        return {calls[from]->id, calls[to]->id};
    }
  return {};
}

std::optional<Ledger::Mixing> Ledger::mixingIn(const Group &group) {
  for (auto one = group.begin(); one != group.end(); ++one)
    for (auto other = std::next(one); other != group.end(); ++other) {
      const Entry &first = one->second.front();
      const Entry &second = other->second.front();
      if (auto parameters = mixedParameters(first.contents, second.contents); !parameters.empty())
        return Mixing{first.id, second.id, std::move(parameters)};
    }
  return std::nullopt;
}

Ledger::Matched Ledger::mismatch() const {
  if (!rivals_.empty())
    return {rivals_[0].id, rivals_[1].id};
  for (const auto &[name, group] : groups_)
    if (Matched ids = mismatchIn(group); !ids.empty())
      return ids;
  return {};
}

bool Ledger::isOpen(const Group &group) {
  return std::any_of(group.begin(), group.end(),
                     [](const auto &member) { return !member.second.empty(); });
}

Ledger::Matched Ledger::issue(int rank, const std::string &group, std::span<const int> members,
                              std::string signature, std::int64_t id, Contents contents) {
  checkRank(rank);
  for (const int member : members)
    checkRank(member);
  Group &queues = groups_[group];
  for (const int member : members)
    queues.try_emplace(member);
  queues[rank].push_back({std::move(signature), id, std::move(contents)});

  const auto is_behind = [](const auto &member) { return member.second.empty(); };
  if (std::ranges::any_of(queues, is_behind) || !mismatchIn(queues).empty())
    return {};
  if (!mixing_)
    mixing_ = mixingIn(queues);
  Matched matched;
  for (auto &[member, entries] : queues) {
    matched.push_back(entries.front().id);
    entries.pop_front();
  }
  return matched;
}

void Ledger::makeGroup(int rank, const std::string &name, std::string group, std::int64_t id) {
  checkRank(rank);
  const Maker maker{rank, std::move(group), id};
  const Maker &first = makers_.try_emplace(name, maker).first->second;
  if (first.group != maker.group && rivals_.empty())
    rivals_ = {first, maker};
}

Ledger::Matched Ledger::post(int rank, const std::string &group, int from, int to, Entry entry) {
  return issue(rank, channelOf(group, from, to), std::array{from, to}, std::move(entry.signature),
               entry.id);
}

Ledger::Matched Ledger::send(int rank, const std::string &group, int to, std::string signature,
                             std::int64_t id) {
  Matched matched = post(rank, group, rank, to, {std::move(signature), id});
  std::deque<Entry> &open = open_receives_[{to, group}];
  if (matched.empty() && !open.empty()) {
    matched = post(to, group, rank, to, std::move(open.front()));
    open.pop_front();
  }
  return matched;
}

Ledger::Matched Ledger::receive(int rank, const std::string &group, int from, std::string signature,
                                std::int64_t id) {
  checkRank(rank);
  for (int sender = 0; from == kAnyRank && std::cmp_less(sender, finished_.size()); ++sender)
    if (const auto channel = groups_.find(channelOf(group, sender, rank));
        channel != groups_.end() && !channel->second.at(sender).empty())
      from = sender;
  if (from != kAnyRank)
    return post(rank, group, from, rank, {std::move(signature), id});
  open_receives_[{rank, group}].push_back({std::move(signature), id});
  return {};
}

void Ledger::finish(int rank) {
  checkRank(rank);
  finished_[rank] = true;
}

Ledger::State Ledger::state() const {
  if (!mismatch().empty())
    return State::mismatch;
  const bool open =
      std::ranges::any_of(groups_, [](const auto &named) { return isOpen(named.second); }) ||
      std::ranges::any_of(open_receives_, [](const auto &each) { return !each.second.empty(); });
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
  if (const auto rival = std::ranges::find(rivals_, rank, &Maker::rank); rival != rivals_.end())
    return rival->id;
  std::int64_t earliest = kNothing;
  for (const auto &[name, group] : groups_) {
    const auto member = group.find(rank);
    if (member == group.end() || member->second.empty())
      continue;
    const std::int64_t id = member->second.front().id;
    if (!mismatchIn(group).empty())
      return id;
    earliest = earliest == kNothing ? id : std::min(earliest, id);
  }
  for (const auto &[receiver, entries] : open_receives_)
    if (earliest == kNothing && receiver.first == rank && !entries.empty())
      earliest = entries.front().id;
  return earliest;
}

bool Ledger::isAwaited(int rank) const {
  return std::any_of(groups_.begin(), groups_.end(), [&](const auto &named) {
    const auto member = named.second.find(rank);
    return member != named.second.end() && member->second.empty() && isOpen(named.second);
  });
}

} // namespace ddplint::runtime
