#include "explain/diagnosis.h"

#include "explain/diagnose_dumps.h"
#include "explain/diagnose_own_error.h"
#include "explain/diagnose_stall.h"
#include "explain/seen.h"
#include "explain/wording.h"
#include "report/text.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace ddplint::explain {
namespace {

/// A job whose rank has died writes little more, so an error further up than this was survived.
constexpr std::int64_t kLinesFromDeathToStall = 2000;

constexpr Symptom kStalls[] = {Symptom::collective_mismatch, Symptom::hang, Symptom::peer_lost};
/// Those with a known cause come first.
constexpr Symptom kDeaths[] = {Symptom::setup_failed,   Symptom::rejected_call,
                               Symptom::sharding_error, Symptom::changed_in_place,
                               Symptom::out_of_memory,  Symptom::exception,
                               Symptom::killed};

bool hasStalled(const LogFacts &facts, int rank) {
  return rank != kUnknownRank &&
         std::any_of(std::begin(kStalls), std::end(kStalls), [&](Symptom stall) {
           return facts.sightings.contains({stall, rank});
         });
}

/// Whether the other ranks' stall can be put down to this death.
bool explainsStall(const LogFacts &facts, const Seen &death, const Seen &stall) {
  const LogPlace &died = death.sighting->place, &stalled = stall.sighting->place;
  if (hasStalled(facts, death.rank)) {
    // A rank that ran out of memory and went on has often skipped a backward, but it did not die.
    // One that only hears of the timeout while it exits has no collective of its own pending.
    const auto progress = facts.progress.find(death.rank);
    if (progress == facts.progress.end() || progress->second.waiting)
      return false;
  }
  if (died.file != stalled.file)
    return true;
  if (died.line < stalled.line)
    return stalled.line - died.line <= kLinesFromDeathToStall;
  // A lost connection is noticed at once, and may be printed first. After a timeout, all is
  // aftermath. NCCL's own error comes before the line that gives its reason.
  return stall.symptom == Symptom::peer_lost ||
         (stall.symptom == Symptom::backend_error && death.symptom != Symptom::exception);
}

Diagnosis diagnoseDeath(const Seen &death) {
  Diagnosis diagnosis{death.symptom, ranksInWords({death.rank}), *death.sighting};
  if (death.sighting->meaning != nullptr) {
    diagnosis = diagnoseByWording(death);
  } else if (death.symptom == Symptom::out_of_memory) {
    diagnosis.message += " ran out of memory";
    diagnosis.help = {"use less memory on that rank, for instance with a smaller or shorter batch"};
  } else if (death.symptom == Symptom::killed) {
    diagnosis.message += " was ended by a signal";
    diagnosis.help = {"SIGKILL usually means that the host ran out of memory: see `dmesg` or the "
                      "scheduler's log. For a crash, run again with PYTHONFAULTHANDLER=1"};
  } else {
    diagnosis.message += " died of an error that ddplint does not know";
    diagnosis.help = {"start from that error; whether DDP has a part in it is not known"};
  }
  if (death.rank != kUnknownRank)
    diagnosis.suspects = {death.rank};
  diagnosis.notes = {"the other ranks' errors only say that they were left waiting for it"};
  return diagnosis;
}

/// The earliest in a file. Between files, which have no common order, the one that Symptom lists
/// first.
std::optional<Seen> firstOwnError(const LogFacts &facts) {
  std::optional<Seen> first;
  for (const auto &[key, sighting] : facts.sightings)
    if (key.first <= Symptom::unfinished_reduction &&
        (!first || precedes(sighting, *first->sighting)))
      first = Seen{key.first, key.second, &sighting};
  return first;
}

std::vector<Seen> mostTellingStalls(const LogFacts &facts) {
  for (const Symptom symptom : kStalls)
    if (facts.has(symptom))
      return sightingsOf(facts, symptom);
  return sightingsOf(facts, Symptom::backend_error);
}

std::vector<Seen> deathsIn(const LogFacts &facts) {
  std::vector<Seen> deaths;
  for (const Symptom symptom : kDeaths)
    llvm::append_range(deaths, sightingsOf(facts, symptom));
  return deaths;
}

std::optional<Diagnosis> diagnoseWithoutStall(const LogFacts &facts) {
  std::optional<Diagnosis> from_dumps = diagnoseDumps(facts);
  for (const Seen &death : deathsIn(facts)) {
    if (death.sighting->meaning != nullptr)
      return diagnoseByWording(death);
    if (from_dumps && from_dumps->symptom == Symptom::hang &&
        llvm::is_contained(from_dumps->suspects, death.rank))
      return diagnoseDeath(death);
  }
  if (!from_dumps && facts.store_warning && deathsIn(facts).empty())
    return diagnoseByWording({Symptom::hang, kUnknownRank, &*facts.store_warning});
  return from_dumps;
}

} // namespace

std::optional<Diagnosis> diagnose(const LogFacts &facts) {
  const std::vector<Seen> stalls = mostTellingStalls(facts);
  const Seen *const stall = stalls.empty() ? nullptr : &stalls.front();
  if (const std::optional<Seen> error = firstOwnError(facts)) {
    // When the constructor's own collective times out, it goes on to compare garbage.
    const bool is_aftermath = error->symptom == Symptom::different_models && stall &&
                              stall->symptom == Symptom::hang &&
                              precedes(*stall->sighting, *error->sighting);
    if (!is_aftermath)
      return diagnoseOwnError(facts, *error);
  }
  if (!stall)
    return diagnoseWithoutStall(facts);
  if (stall->symptom != Symptom::collective_mismatch)
    for (const Seen &death : deathsIn(facts))
      if (explainsStall(facts, death, *stall))
        return diagnoseDeath(death);
  Diagnosis diagnosis{stall->symptom, "", *stall->sighting};
  diagnoseStall(facts, diagnosis);
  // The dumps reach further back than the log, so they count unless the log alone has a cause.
  const auto hasCause = [](const Diagnosis &each) {
    return !each.suspects.empty() || each.symptom == Symptom::collective_mismatch;
  };
  std::optional<Diagnosis> from_dumps = diagnoseDumps(facts);
  if (from_dumps && (hasCause(*from_dumps) || !hasCause(diagnosis)))
    return from_dumps;
  if (!facts.dumps.empty())
    diagnosis.notes.push_back(describeDumps(facts));
  return diagnosis;
}

std::string whyNothingToExplain(const LogFacts &facts) {
  std::string text = "no DDP error that ddplint knows, and no failed collective, in this log";
  if (const std::vector<Seen> deaths = deathsIn(facts); !deaths.empty()) {
    const auto &[symptom, rank, death] = deaths.front();
    const std::string who = ranksInWords({rank});
    text += "\n" +
            (symptom == Symptom::out_of_memory ? who + " ran out of memory"
             : symptom == Symptom::killed      ? who + " was ended by a signal"
                                               : "the cause of this error is not known, nor "
                                                 "whether DDP has a part in it") +
            ", at " + printable(death->place.file) + ":" + std::to_string(death->place.line) +
            ":\n    " + printable(death->quote);
  }
  if (!facts.dumps.empty())
    text += "\n" + describeDumps(facts) + "\nno collective in them differs or is known to hang";
  for (const std::string &note : describeSkipped(facts))
    text += "\n" + printable(note);
  return text;
}

std::vector<std::string> describeSkipped(const LogFacts &facts) {
  std::map<std::string, std::vector<std::string>> files_by_reason;
  for (const auto &[file, reason] : facts.skipped_files)
    files_by_reason[reason].push_back(file);
  std::vector<std::string> notes;
  notes.reserve(files_by_reason.size());
  for (const auto &[reason, files] : files_by_reason)
    notes.push_back("not read: " + someOf(files) + " (" + reason + ")");
  return notes;
}

const char *name(Symptom symptom) {
  constexpr const char *kNames[] = {"different_models",
                                    "refused",
                                    "marked_twice",
                                    "graph_changed",
                                    "undefined_gradient",
                                    "gradient_layout",
                                    "internal_assert",
                                    "unfinished_reduction",
                                    "collective_mismatch",
                                    "hang",
                                    "peer_lost",
                                    "backend_error",
                                    "setup_failed",
                                    "rejected_call",
                                    "sharding_error",
                                    "changed_in_place",
                                    "out_of_memory",
                                    "other_error",
                                    "killed"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Symptom::killed) + 1);
  return kNames[static_cast<std::size_t>(symptom)];
}

} // namespace ddplint::explain
