#include "explain/diagnose_stall.h"

#include "explain/call_stack.h"
#include "explain/known_errors.h"
#include "explain/rank_states.h"
#include "explain/wording.h"

#include <algorithm>
#include <iterator>

namespace ddplint::explain {
namespace {

/// The ranks of the process group in which most of them wait.
Ranks busiestGroup(const Ranks &all) {
  std::string busiest;
  std::size_t most = 0;
  for (const auto &[group, members] : classify(all, [](const Progress &p) { return p.group; })) {
    if (members.size() > most) {
      busiest = group;
      most = members.size();
    }
  }
  Ranks ranks;
  // A rank that only answered a dump signal gave the default group's numbers.
  std::copy_if(all.begin(), all.end(), std::inserter(ranks, ranks.end()), [&](const auto &entry) {
    const Progress &progress = entry.second;
    return progress.group == busiest ||
           (progress.group.empty() && (progress.waiting || busiest == "0"));
  });
  return ranks;
}

/// The collective that a rank waits in, or else the next one that it would issue.
std::optional<std::int64_t> position(const Progress &progress) {
  if (progress.waiting)
    return progress.sequence;
  return progress.enqueued ? std::optional(*progress.enqueued + 1) : std::nullopt;
}

bool findLaggards(const Ranks &ranks, Diagnosis &diagnosis) {
  std::set<std::int64_t> awaited;
  for (const auto &[rank, progress] : ranks)
    if (progress.waiting && progress.sequence && isSymmetric(progress))
      awaited.insert(*progress.sequence);
  if (awaited.empty())
    return false;
  const std::int64_t first = *awaited.begin();
  for (const auto &[rank, progress] : ranks)
    if (!progress.waiting && position(progress).value_or(first + 1) <= first)
      diagnosis.suspects.push_back(rank);
  if (!diagnosis.suspects.empty()) {
    diagnosis.message = ranksInWords(diagnosis.suspects) + " never issued collective #" +
                        std::to_string(first) + ", in which the others waited";
    return true;
  }
  if (awaited.size() == 1)
    return false;
  for (const auto &[rank, progress] : ranks)
    if (progress.waiting && progress.sequence == first)
      diagnosis.suspects.push_back(rank);
  diagnosis.message = ranksInWords(diagnosis.suspects) + " fell behind, at collective #" +
                      std::to_string(first) + " while others reached #" +
                      std::to_string(*awaited.rbegin());
  diagnosis.notes.emplace_back(
      "a rank can pass a collective that another never finishes if the two ran "
      "different ones, so the fault may lie at or before the lower number");
  return true;
}

/// Ranks that must exist, since a higher one does, and that report no stall.
std::vector<int> silentRanks(const LogFacts &facts) {
  std::vector<int> silent;
  if (facts.ranks.empty() || facts.progress.contains(kUnknownRank))
    return silent;
  for (int rank = 0; rank <= *facts.ranks.rbegin(); ++rank)
    if (!facts.progress.contains(rank) && !facts.sightings.contains({Symptom::hang, rank}) &&
        !facts.sightings.contains({Symptom::peer_lost, rank}))
      silent.push_back(rank);
  return silent;
}

/// When half of the ranks or more are silent, this is more likely one node's log or an excerpt.
std::vector<int> fewSilentRanks(const LogFacts &facts) {
  const std::vector<int> silent = silentRanks(facts);
  const bool are_few =
      silent.size() <= 1 || 2 * silent.size() <= static_cast<std::size_t>(*facts.ranks.rbegin());
  return are_few ? silent : std::vector<int>{};
}

void explainAbsence(const LogFacts &facts, Diagnosis &diagnosis) {
  const bool timed_out = diagnosis.symptom == Symptom::hang;
  if (const std::vector<int> silent = fewSilentRanks(facts); !silent.empty()) {
    diagnosis.suspects = silent;
    diagnosis.message =
        timed_out ? "a collective timed out, and " + ranksInWords(silent) + " reported no wait"
                  : ranksInWords(silent) + " went away while the others were in a collective";
    diagnosis.notes.push_back("if this log holds every rank's output, " + ranksInWords(silent) +
                              " never reached that collective");
    return;
  }
  diagnosis.message = timed_out ? "a collective timed out" : "a rank went away during a collective";
  diagnosis.notes.emplace_back(
      "this log does not show which rank held up the others: look for one that "
      "is not listed here; if every rank is, suspect the network or a device");
}

void explainStoreWait(const LogFacts &facts, const StoreWait &wait, Diagnosis &diagnosis) {
  diagnosis.suspects =
      wait.member_is_rank ? std::vector{wait.awaited_member} : fewSilentRanks(facts);
  const std::string late = ranksInWords(diagnosis.suspects);
  const Caller caller = wait.call.caller;
  if (!wait.member_is_rank && wait.awaited_member != kUnknownRank)
    diagnosis.notes.push_back("the wait is for member " + std::to_string(wait.awaited_member) +
                              " of that group, counting from 0");
  if (wait.for_communicator) {
    diagnosis.message =
        late + (diagnosis.symptom == Symptom::hang ? " never came to" : " went away before") +
        " the group's first collective" +
        (caller == Caller::user ? "" : std::string(", in ") + describe(caller));
    diagnosis.help = {"see in that rank's own log what it did instead: it may have died, skipped "
                      "this call, or been busy alone for longer than the timeout"};
  } else if (caller == Caller::new_group) {
    diagnosis.message = late + " did not call new_group in time";
    diagnosis.help = {"call new_group on every rank, also on those outside the group, with the "
                      "same arguments and in the same order"};
  } else if (caller == Caller::init_process_group) {
    diagnosis.message = late + " did not call init_process_group in time";
    diagnosis.help = {"check that as many ranks start as WORLD_SIZE says, each with a RANK of its "
                      "own and the same MASTER_ADDR and MASTER_PORT, and that none died first"};
  } else {
    diagnosis.message = kStoreTimedOut.message;
    diagnosis.help = {kStoreTimedOut.help};
  }
}

/// What the wording of some rank's error says about the stall.
const Sighting *meaningfulSighting(const LogFacts &facts, Symptom symptom) {
  for (const auto &[key, sighting] : facts.sightings)
    if (key.first == symptom && sighting.meaning != nullptr)
      return &sighting;
  return nullptr;
}

} // namespace

void diagnoseStall(const LogFacts &facts, Diagnosis &diagnosis) {
  describeRanks(facts.progress, diagnosis);
  const Ranks ranks = busiestGroup(facts.progress);
  const Sighting *worded = meaningfulSighting(facts, diagnosis.symptom);
  // A stuck watchdog says less than any rank's collective.
  if (worded != nullptr && (diagnosis.symptom != Symptom::hang || facts.progress.empty())) {
    diagnosis.evidence = *worded;
    diagnosis.message = worded->meaning->message;
    diagnosis.help = {worded->meaning->help};
    return;
  }
  if (!findMismatch(ranks, diagnosis)) {
    if (diagnosis.symptom == Symptom::collective_mismatch) {
      diagnosis.message = "the ranks ran collectives that do not match";
    } else if (!facts.blamed.empty()) {
      diagnosis.suspects.assign(facts.blamed.begin(), facts.blamed.end());
      diagnosis.message = ranksInWords(diagnosis.suspects) + " did not reach a collective in time";
    } else if (facts.store_wait) {
      explainStoreWait(facts, *facts.store_wait, diagnosis);
      return;
    } else if (!findLaggards(ranks, diagnosis)) {
      explainAbsence(facts, diagnosis);
    }
  }
  advise(facts.progress, facts, diagnosis);
}

} // namespace ddplint::explain
