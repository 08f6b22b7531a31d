#include "explain/diagnose_stall.h"

#include "explain/wording.h"
#include "report/text.h"

#include <algorithm>
#include <functional>
#include <iterator>

namespace ddplint::explain {
namespace {

using Ranks = std::map<int, Progress>;
using Classes = std::map<std::string, std::vector<int>>;

constexpr std::size_t kMostStatesShown = 8;

std::string stateInWords(const Progress &progress) {
  if (!progress.waiting)
    return "issued collectives up to #" + std::to_string(progress.enqueued.value_or(0)) +
           " and finished #" + std::to_string(progress.completed.value_or(0));
  if (progress.operation.empty() && !progress.sequence && progress.call.file.empty())
    return progress.hearsay ? "in another collective, which only its own log shows" : "";
  std::string text = "in " + (progress.operation.empty() ? "a collective" : progress.operation);
  if (progress.sequence)
    text += " #" + std::to_string(*progress.sequence);
  if (!progress.size.empty())
    text += " of " + progress.size;
  if (!progress.group.empty() && progress.group != "0")
    text += ", process group " + progress.group;
  if (!progress.call.file.empty())
    text += ", from " + progress.call.file + ":" + std::to_string(progress.call.line);
  return text;
}

/// Groups ranks by a property. Those for which it is empty are left out.
Classes classify(const Ranks &ranks, const std::function<std::string(const Progress &)> &property) {
  Classes classes;
  for (const auto &[rank, progress] : ranks)
    if (const std::string value = property(progress); !value.empty())
      classes[value].push_back(rank);
  return classes;
}

/// The ranks outside the largest class; none if two classes tie.
std::vector<int> minority(const Classes &classes) {
  std::size_t largest = 0, ties = 0;
  for (const auto &[value, ranks] : classes)
    largest = std::max(largest, ranks.size());
  std::vector<int> others;
  for (const auto &[value, ranks] : classes) {
    if (ranks.size() < largest)
      others.insert(others.end(), ranks.begin(), ranks.end());
    else
      ++ties;
  }
  std::sort(others.begin(), others.end());
  return ties == 1 ? others : std::vector<int>{};
}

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

/// Sends, receives and uneven exchanges differ between ranks by design.
bool isSymmetric(const Progress &progress) {
  const std::string &operation = progress.operation;
  return !operation.ends_with("send") && !operation.ends_with("recv") && operation != "coalesced";
}

bool findMismatch(const Ranks &ranks, Diagnosis &diagnosis) {
  std::map<std::optional<std::int64_t>, Ranks> by_sequence;
  for (const auto &[rank, progress] : ranks)
    if (progress.waiting && isSymmetric(progress))
      by_sequence[progress.sequence].emplace(rank, progress);
  for (const auto &[sequence, together] : by_sequence) {
    const Classes operations = classify(together, [](const Progress &p) { return p.operation; });
    const Classes sizes = classify(together, [](const Progress &p) {
      const bool may_differ = p.operation.starts_with("alltoall") || p.operation == "scatter";
      return may_differ ? "" : p.size;
    });
    if (operations.size() < 2 && sizes.size() < 2)
      continue;
    const bool in_kind = operations.size() > 1;
    diagnosis.symptom = Symptom::collective_mismatch;
    diagnosis.suspects = minority(in_kind ? operations : sizes);
    diagnosis.message = diagnosis.suspects.empty()
                            ? "the ranks ran "
                            : ranksInWords(diagnosis.suspects) + " and the others ran ";
    diagnosis.message += in_kind ? "different collectives" : "a collective on different sizes";
    return true;
  }
  return false;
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

void explainAbsence(const LogFacts &facts, Diagnosis &diagnosis) {
  const bool timed_out = diagnosis.symptom == Symptom::hang;
  const std::vector<int> silent = silentRanks(facts);
  // When most ranks are silent, this is more likely one node's log or an excerpt.
  if (!silent.empty() && 2 * silent.size() <= static_cast<std::size_t>(*facts.ranks.rbegin()) + 1) {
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

void advise(Diagnosis &diagnosis) {
  if (diagnosis.symptom == Symptom::collective_mismatch) {
    diagnosis.help.emplace_back(
        "run every collective on every rank, in the same order and on equal "
        "sizes; look for one under a test of the rank or of the data");
  } else if (diagnosis.symptom == Symptom::peer_lost) {
    diagnosis.help.emplace_back(
        "read the end of the lost rank's own log, or pass a folder with every "
        "rank's; it crashed, was killed, or finished before the others");
    return;
  } else {
    diagnosis.help.emplace_back(
        "look for a rank that skips a backward, runs out of batches first, or "
        "validates or saves alone; if it is only slow, raise the timeout");
  }
  if (diagnosis.suspects.empty() && diagnosis.symptom == Symptom::hang)
    diagnosis.help.emplace_back(
        "to have torch name the late rank, set TORCH_NCCL_DESYNC_DEBUG=1 on NCCL, "
        "or call dist.monitored_barrier() before that collective on Gloo");
}

} // namespace

void diagnoseStall(const LogFacts &facts, Diagnosis &diagnosis) {
  const Classes states = classify(facts.progress, stateInWords);
  for (const auto &[state, ranks] : states)
    if (diagnosis.notes.size() < kMostStatesShown)
      diagnosis.notes.push_back(ranksInWords(ranks) + ": " + state);
  std::sort(diagnosis.notes.begin(), diagnosis.notes.end());
  if (states.size() > kMostStatesShown)
    diagnosis.notes.push_back("and " + counted(states.size() - kMostStatesShown, "other state"));

  const Ranks ranks = busiestGroup(facts.progress);
  if (!findMismatch(ranks, diagnosis)) {
    if (diagnosis.symptom == Symptom::collective_mismatch) {
      diagnosis.message = "the ranks ran collectives that do not match";
    } else if (!facts.blamed.empty()) {
      diagnosis.suspects.assign(facts.blamed.begin(), facts.blamed.end());
      diagnosis.message = ranksInWords(diagnosis.suspects) + " did not reach a collective in time";
    } else if (!findLaggards(ranks, diagnosis)) {
      explainAbsence(facts, diagnosis);
    }
  }
  advise(diagnosis);
}

} // namespace ddplint::explain
