#include "explain/diagnose_dumps.h"

#include "explain/dump_groups.h"
#include "explain/rank_states.h"
#include "explain/wording.h"
#include "report/text.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <span>

namespace ddplint::explain {
namespace {

using Members = std::map<int, Member>;

/// What is wrong in one process group.
struct Fault {
  /// From the most telling to the least.
  enum class Kind : std::uint8_t { mismatch, uneven, unfinished };
  Kind kind;
  std::string group;
  std::int64_t time = 0;
  Ranks ranks;
  Diagnosis diagnosis;
  std::map<int, std::int64_t> issued_at; ///< For each rank that waits, by its own clock.
  bool holds_all = false; ///< Every member has issued it, and none has seen it finish.
};

const Issued *issuedAt(const Member &member, std::int64_t sequence) {
  const auto found = std::ranges::lower_bound(member.issued, sequence, {}, &Issued::sequence);
  return found != member.issued.end() && found->sequence == sequence ? &*found : nullptr;
}

Progress waitingIn(const Issued &issued, const std::string &group) {
  const Collective &collective = *issued.collective;
  return {.waiting = true,
          .group = group,
          .operation = collective.operation,
          .size = collective.size,
          .call = collective.call,
          .sequence = issued.sequence};
}

/// Where each member stands with regard to the collective with this number.
Fault faultAt(Fault::Kind kind, const std::string &group, const Members &members,
              std::int64_t sequence) {
  Fault fault{kind, group};
  fault.diagnosis.symptom = Symptom::hang;
  for (const auto &[rank, member] : members) {
    if (const Issued *issued = issuedAt(member, sequence)) {
      fault.ranks[rank] = waitingIn(*issued, group);
      fault.time = std::max(fault.time, issued->time);
      fault.issued_at[rank] = issued->time;
    } else if (member.last < sequence) {
      fault.ranks[rank] = {.group = group, .enqueued = member.last};
    }
  }
  return fault;
}

/// The first is the cause of the rest, even if the ranks got past it.
std::optional<Fault> firstMismatch(const std::string &group, const Members &members) {
  std::map<std::int64_t, const Collective *> first_seen;
  std::set<std::int64_t> disputed;
  for (const auto &[rank, member] : members) {
    for (const Issued &issued : member.issued) {
      const Collective *other =
          first_seen.try_emplace(issued.sequence, issued.collective).first->second;
      if (other->operation != issued.collective->operation ||
          other->size != issued.collective->size)
        disputed.insert(issued.sequence);
    }
  }
  for (const std::int64_t sequence : disputed)
    if (Fault fault = faultAt(Fault::Kind::mismatch, group, members, sequence);
        findMismatch(fault.ranks, fault.diagnosis))
      return fault;
  return std::nullopt;
}

std::vector<int> ranksThat(const Fault &fault, bool wait) {
  std::vector<int> ranks;
  for (const auto &[rank, progress] : fault.ranks)
    if (progress.waiting == wait)
      ranks.push_back(rank);
  return ranks;
}

std::string awaitedInWords(const Fault &fault) {
  const Progress &progress = fault.ranks.at(ranksThat(fault, true).front());
  return progress.operation + " #" + std::to_string(progress.sequence.value_or(0));
}

/// Whether the ranks behind have run collectives, but none from the line where the others wait.
bool isOnlyCalledAhead(const Fault &fault, const Members &members) {
  const LogPlace &line = fault.ranks.at(ranksThat(fault, true).front()).call.place;
  return !line.file.empty() && llvm::all_of(ranksThat(fault, false), [&](int rank) {
    const std::span<const Issued> issued = members.at(rank).issued;
    return !issued.empty() && llvm::none_of(issued, [&](const Issued &each) {
      return each.collective->call.place == line;
    });
  });
}

std::optional<Fault> unevenProgress(const std::string &group, const Members &members) {
  std::int64_t lowest = members.begin()->second.last, highest = lowest;
  for (const auto &[rank, member] : members) {
    lowest = std::min(lowest, member.last);
    highest = std::max(highest, member.last);
  }
  // Ranks do not write their dumps at one instant, so a collective that finished proves nothing.
  std::optional<std::int64_t> awaited;
  for (const auto &[rank, member] : members)
    for (const Issued &issued : member.issued)
      if (issued.sequence > lowest && issued.state != Issued::State::finished)
        awaited = std::min(issued.sequence, awaited.value_or(issued.sequence));
  if (!awaited)
    return std::nullopt;
  Fault fault = faultAt(Fault::Kind::uneven, group, members, *awaited);
  const std::vector<int> ahead = ranksThat(fault, true), behind = ranksThat(fault, false);
  const bool is_extra = ahead.size() == behind.size() && isOnlyCalledAhead(fault, members);
  fault.diagnosis.suspects = ahead.size() < behind.size() || is_extra ? ahead : behind;
  fault.diagnosis.message = ranksInWords(behind) + " never issued " + awaitedInWords(fault) +
                            ", in which " + ranksInWords(ahead) + " waited";
  fault.diagnosis.notes = {ranksInWords(ahead) + " got " +
                           (ahead.size() > 1 && highest - lowest > 1 ? "up to " : "") +
                           counted(highest - lowest, "collective") + " ahead"};
  if (is_extra)
    fault.diagnosis.notes.push_back("the record of " + ranksInWords(behind) +
                                    " has no collective from that line");
  return fault;
}

std::optional<Fault> unfinishedEverywhere(const DumpedGroup &group) {
  const Members &members = group.members;
  std::optional<std::int64_t> awaited;
  for (const auto &[rank, member] : members)
    for (const Issued &issued : member.issued)
      if (issued.state == Issued::State::pending)
        awaited = std::min(issued.sequence, awaited.value_or(issued.sequence));
  if (!awaited)
    return std::nullopt;
  Fault fault = faultAt(Fault::Kind::unfinished, group.name, members, *awaited);
  fault.holds_all = llvm::all_of(members, [&](const auto &member) {
    const Issued *issued = issuedAt(member.second, *awaited);
    return issued != nullptr && issued->state == Issued::State::pending;
  });
  Diagnosis &diagnosis = fault.diagnosis;
  diagnosis.message = awaitedInWords(fault) + " did not finish";
  const std::vector<int> &absent = group.without_dump;
  // When most dumps are absent, these are more likely those of one node.
  if (!absent.empty() && absent.size() <= members.size()) {
    diagnosis.suspects = absent;
    diagnosis.message += ", and " + ranksInWords(absent) + " left no dump that could be read";
  } else if (absent.empty() && members.size() > 1) {
    diagnosis.notes = {"every rank with a dump issued it, so suspect the network, a device, or "
                       "earlier work on a GPU that never ended"};
  }
  return fault;
}

/// A host queues collectives ahead of its GPU, so the hosts get unevenly far past one that is
/// stuck.
bool isQueuedBehind(const Fault &later, const Fault &stuck) {
  return later.kind == Fault::Kind::uneven && stuck.holds_all &&
         llvm::all_of(later.ranks, [&](const auto &each) {
           const auto since = stuck.issued_at.find(each.first);
           return since != stuck.issued_at.end() &&
                  (!each.second.waiting || since->second < later.issued_at.at(each.first));
         });
}

std::vector<Fault> faultsInDumps(const LogFacts &facts) {
  std::vector<Fault> found;
  for (const DumpedGroup &group : groupsInDumps(facts)) {
    std::optional<Fault> fault = firstMismatch(group.name, group.members);
    std::optional<Fault> unfinished = unfinishedEverywhere(group);
    if (!fault && !(unfinished && unfinished->holds_all))
      fault = unevenProgress(group.name, group.members);
    if (!fault)
      fault = std::move(unfinished);
    if (fault)
      found.push_back(std::move(*fault));
  }
  std::vector<Fault> faults;
  for (const Fault &fault : found)
    if (llvm::none_of(found, [&](const Fault &other) { return isQueuedBehind(fault, other); }))
      faults.push_back(fault);
  std::ranges::stable_sort(faults, {}, [](const Fault &f) { return std::pair(f.kind, f.time); });
  return faults;
}

/// A rank that is late only because it waits in another group is not the cause.
Fault &rootFault(std::vector<Fault> &faults) {
  std::set<int> waiting;
  for (const Fault &fault : faults)
    if (fault.kind == Fault::Kind::uneven)
      for (const int rank : ranksThat(fault, true))
        waiting.insert(rank);
  for (Fault &fault : faults) {
    std::vector<int> late = ranksThat(fault, false);
    if (fault.kind == Fault::Kind::mismatch)
      return fault;
    const bool some_wait =
        std::erase_if(late, [&](int rank) { return waiting.contains(rank); }) > 0;
    if (late.empty())
      continue;
    if (some_wait)
      fault.diagnosis.suspects = late;
    return fault;
  }
  if (!waiting.empty())
    faults.front().diagnosis.notes.emplace_back(
        "each late rank waits in another process group, so the ranks use the groups in different "
        "orders");
  return faults.front();
}

Ranks pendingTransfers(const LogFacts &facts) {
  Ranks ranks;
  for (const auto &[rank, dump] : facts.dumps)
    if (dump.pending_transfer) {
      ranks[rank] = waitingIn(*dump.pending_transfer, "");
      ranks[rank].sequence.reset();
    }
  return ranks;
}

} // namespace

std::optional<Diagnosis> diagnoseDumps(const LogFacts &facts) {
  std::vector<Fault> faults = faultsInDumps(facts);
  const Ranks transfers = pendingTransfers(facts);
  const bool only_transfers = faults.empty();
  if (only_transfers && transfers.empty())
    return std::nullopt;
  if (only_transfers)
    faults.push_back({.kind = Fault::Kind::unfinished,
                      .ranks = transfers,
                      .diagnosis = {Symptom::hang, "a send or a receive did not finish"}});
  const Fault &fault = rootFault(faults);
  Diagnosis diagnosis = fault.diagnosis;
  const std::vector<int> waiting = ranksThat(fault, true);
  const auto suspect = std::ranges::find_first_of(waiting, diagnosis.suspects);
  const int witness = suspect == waiting.end() ? waiting.front() : *suspect;
  const Progress &shown = fault.ranks.at(witness);
  diagnosis.evidence = {{facts.dumps.at(witness).file},
                        shown.operation + (shown.size.empty() ? "" : " of " + shown.size)};
  describeRanks(fault.ranks, diagnosis);
  if (!only_transfers)
    describeRanks(transfers, diagnosis);
  constexpr std::size_t kMostOtherGroups = 4;
  for (const Fault &other : std::span(faults).first(std::min(faults.size(), kMostOtherGroups)))
    if (&other != &fault)
      diagnosis.notes.push_back("in process group " + other.group + ", " + other.diagnosis.message);
  diagnosis.notes.push_back(describeDumps(facts));
  if (shown.call.place.file.empty())
    diagnosis.notes.emplace_back("no line is known: torch's JSON has no stacks, and "
                                 "a collective in backward has none");
  advise(fault.ranks, facts, diagnosis);
  return diagnosis;
}

std::string describeDumps(const LogFacts &facts) {
  if (facts.dumps.empty())
    return "";
  std::vector<int> ranks;
  ranks.reserve(facts.dumps.size());
  for (const auto &[rank, dump] : facts.dumps)
    ranks.push_back(rank);
  const std::vector<int> absent = ranksWithoutDump(facts);
  return "read the Flight Recorder's record of " + ranksInWords(ranks) +
         (absent.empty() ? "" : "; there is none of " + ranksInWords(absent));
}

} // namespace ddplint::explain
