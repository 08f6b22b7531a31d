#include "explain/diagnosis.h"

#include "explain/diagnose_stall.h"
#include "explain/wording.h"
#include "report/text.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace ddplint::explain {
namespace {

/// A job whose rank has died writes little more, so an error further up than this was survived.
constexpr std::int64_t kLinesFromDeathToStall = 2000;
constexpr std::size_t kMostListsShown = 8;

constexpr Symptom kStalls[] = {Symptom::collective_mismatch, Symptom::hang, Symptom::peer_lost};
constexpr Symptom kDeaths[] = {Symptom::out_of_memory, Symptom::exception, Symptom::killed};

struct Seen {
  Symptom symptom;
  int rank;
  const Sighting *sighting;
};

/// In the order of the log.
std::vector<Seen> sightingsOf(const LogFacts &facts, Symptom symptom) {
  std::vector<Seen> found;
  for (const auto &[key, sighting] : facts.sightings)
    if (key.first == symptom)
      found.push_back({symptom, key.second, &sighting});
  std::stable_sort(found.begin(), found.end(), [](const Seen &a, const Seen &b) {
    const LogPlace &first = a.sighting->place, &second = b.sighting->place;
    return std::tie(first.file, first.line) < std::tie(second.file, second.line);
  });
  return found;
}

bool precedes(const Sighting &first, const Sighting &second) {
  return first.place.file == second.place.file && first.place.line < second.place.line;
}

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
  // aftermath.
  return stall.symptom == Symptom::peer_lost;
}

Diagnosis diagnoseDeath(const Seen &death) {
  Diagnosis diagnosis{death.symptom, ranksInWords({death.rank}), *death.sighting};
  if (death.rank != kUnknownRank)
    diagnosis.suspects = {death.rank};
  if (death.symptom == Symptom::out_of_memory) {
    diagnosis.message += " ran out of memory";
    diagnosis.help = {"use less memory on that rank, for instance with a smaller or shorter batch"};
  } else if (death.symptom == Symptom::killed) {
    diagnosis.message += " was ended by a signal";
    diagnosis.help = {"SIGKILL usually means that the host ran out of memory: see `dmesg` or the "
                      "scheduler's log. For a crash, run again with PYTHONFAULTHANDLER=1"};
  } else {
    diagnosis.message += " died of another error";
    diagnosis.help = {"fix that error"};
  }
  diagnosis.message += "; DDP is not at fault";
  diagnosis.notes = {"the other ranks' errors only say that they were left waiting for it"};
  return diagnosis;
}

/// Whether two lists can be the same one, given that either may be cut short.
bool mayBeEqual(const MissingGradients &a, const MissingGradients &b) {
  const auto [in_a, in_b] =
      std::mismatch(a.indices.begin(), a.indices.end(), b.indices.begin(), b.indices.end());
  const bool a_ended = in_a == a.indices.end(), b_ended = in_b == b.indices.end();
  if (a.indices.empty() && b.indices.empty())
    return a.names == b.names;
  return (a_ended && (b_ended || a.cut_short || a.indices.empty())) ||
         (b_ended && (b.cut_short || b.indices.empty()));
}

void showLists(const LogFacts &facts, Diagnosis &diagnosis) {
  std::map<std::string, std::vector<int>> ranks_by_list;
  for (const auto &[rank, list] : facts.missing) {
    std::string text;
    if (!list.indices.empty())
      text = (list.indices.size() == 1 ? "index " : "indices ") + ranges(list.indices) +
             (list.cut_short ? ", and perhaps more: the list is cut short" : "");
    if (!list.names.empty())
      text += text.empty() ? someOf(list.names) : " (" + someOf(list.names) + ")";
    if (!text.empty())
      ranks_by_list[text].push_back(rank);
  }
  std::map<std::vector<int>, std::string> in_order;
  for (const auto &[text, ranks] : ranks_by_list)
    in_order[ranks] = text;
  for (const auto &[ranks, text] : in_order)
    if (diagnosis.notes.size() < kMostListsShown)
      diagnosis.notes.push_back(ranksInWords(ranks) + ": " + text);
  if (in_order.size() > kMostListsShown)
    diagnosis.notes.push_back("and " + counted(in_order.size() - kMostListsShown, "other list"));
}

std::vector<int> missingEverywhere(const LogFacts &facts) {
  std::vector<int> common = facts.missing.begin()->second.indices;
  for (const auto &entry : facts.missing)
    std::erase_if(common, [&](int index) {
      return !std::binary_search(entry.second.indices.begin(), entry.second.indices.end(), index);
    });
  return common;
}

/// Returns whether the ranks are known to differ in what they use.
bool compareLists(const LogFacts &facts, Diagnosis &diagnosis) {
  if (facts.missing.empty()) {
    diagnosis.notes.emplace_back("the log does not say which: torch lists them from 1.9 on, and "
                                 "Lightning may replace the message");
    return false;
  }
  const auto longest =
      std::max_element(facts.missing.begin(), facts.missing.end(), [](auto &a, auto &b) {
        return a.second.indices.size() < b.second.indices.size();
      });
  if (!std::all_of(facts.missing.begin(), facts.missing.end(),
                   [&](const auto &entry) { return mayBeEqual(entry.second, longest->second); })) {
    diagnosis.notes.emplace_back(
        "the lists differ, so use depends on the rank, the data or chance");
    if (const std::vector<int> common = missingEverywhere(facts); !common.empty())
      diagnosis.notes.push_back("in every list, so perhaps never used at all: " + ranges(common));
    return true;
  }
  std::vector<int> waiting;
  for (const auto &[rank, progress] : facts.progress)
    if (rank != kUnknownRank && progress.waiting && !facts.missing.contains(rank))
      waiting.push_back(rank);
  if (!waiting.empty()) {
    diagnosis.notes.push_back(ranksInWords(waiting) +
                              " waited in a collective and so had every "
                              "gradient: use depends on the rank, the data or chance");
    return true;
  }
  diagnosis.notes.emplace_back(
      facts.missing.size() > 1
          ? "the lists agree, which points to the model or its configuration and not to the data"
          : "with one rank's list only, the log cannot tell whether the ranks agree");
  return false;
}

void diagnoseUnfinished(const LogFacts &facts, Diagnosis &diagnosis) {
  diagnosis.message = "some parameters got no gradient in the step before this error";
  showLists(facts, diagnosis);
  const bool varies = compareLists(facts, diagnosis);
  if (facts.setting == Setting::static_graph) {
    diagnosis.notes.emplace_back("static_graph is on, and the first step did use them");
    diagnosis.help = {"replace static_graph with find_unused_parameters=True"};
  } else if (facts.setting == Setting::find_unused_parameters) {
    diagnosis.notes.emplace_back(
        "find_unused_parameters is already on, so they lead to an output of "
        "forward that the loss does not use");
    diagnosis.help = {"use that output in the loss, or detach it before forward returns"};
  } else if (varies) {
    diagnosis.help = {
        "pass find_unused_parameters=True, or give the skipped parameters a zero-weight "
        "use in forward"};
  } else {
    diagnosis.help = {
        "if they should not train, freeze them before the wrap; if they should, restore "
        "their path to the loss, since find_unused_parameters would leave them untrained"};
  }
  for (const Seen &failure : sightingsOf(facts, Symptom::out_of_memory)) {
    if (precedes(*failure.sighting, diagnosis.evidence)) {
      diagnosis.notes.push_back(
          ranksInWords({failure.rank}) + " ran out of memory at line " +
          std::to_string(failure.sighting->place.line) +
          "; going on after a backward that failed halfway gives this error too");
      break;
    }
  }
}

void diagnoseMarkedTwice(const LogFacts &facts, Diagnosis &diagnosis) {
  diagnosis.message = "DDP marked a parameter as ready twice in one step";
  std::vector<std::string> parameters;
  for (const auto &[index, name] : facts.marked_twice)
    parameters.push_back("index " + std::to_string(index) +
                         (name.empty() ? "" : " (" + name + ")"));
  if (!parameters.empty())
    diagnosis.notes.push_back(someOf(parameters) + "; it is only the first at which this happened");
  diagnosis.notes.emplace_back(
      "either it is in several reentrant checkpoints, or find_unused_parameters "
      "wrote it off because it is inside one or is used outside forward");
  diagnosis.help = {
      "pass use_reentrant=False to checkpoint; without checkpoints, use the parameter "
      "only inside forward and return tensors in a tuple or a dict"};
}

Diagnosis diagnoseOwnError(const LogFacts &facts, const Seen &error) {
  Diagnosis diagnosis{error.symptom, "", *error.sighting};
  switch (error.symptom) {
  case Symptom::different_models:
    diagnosis.message = "the ranks gave DDP models with different parameters";
    diagnosis.help = {
        "build the model and freeze its layers alike on every rank; if a rank is said "
        "to have 0 parameters, look instead for a collective that one rank ran earlier"};
    break;
  case Symptom::refused:
    diagnosis.message = "DDP's constructor refused the model";
    diagnosis.help = {
        "before the wrap, run lazy modules once and leave a parameter that requires grad"};
    break;
  case Symptom::marked_twice:
    diagnoseMarkedTwice(facts, diagnosis);
    break;
  case Symptom::graph_changed:
    diagnosis.message =
        "static_graph is on, and a step used a parameter more often than the first did";
    diagnosis.help = {"replace static_graph with find_unused_parameters=True"};
    break;
  case Symptom::undefined_gradient:
    diagnosis.message = "DDP expected a gradient that was undefined";
    diagnosis.notes = {
        "a sparse embedding went unused, or `.grad` was cleared after DDP saw it in use"};
    diagnosis.help = {
        "look up a sparse table in every step, if only with no indices; clear gradients "
        "only after a synchronized backward"};
    break;
  case Symptom::internal_assert:
    diagnosis.message = "DDP's reducer ran without a synchronized forward before it";
    diagnosis.notes = {"static_graph does this when the job's first backward is under no_sync"};
    diagnosis.help = {"synchronize the first backward, or turn static_graph off"};
    break;
  default:
    diagnoseUnfinished(facts, diagnosis);
  }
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
  return {};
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
    return std::nullopt;
  if (stall->symptom != Symptom::collective_mismatch)
    for (const Symptom symptom : kDeaths)
      for (const Seen &death : sightingsOf(facts, symptom))
        if (explainsStall(facts, death, *stall))
          return diagnoseDeath(death);
  Diagnosis diagnosis{stall->symptom, "", *stall->sighting};
  diagnoseStall(facts, diagnosis);
  return diagnosis;
}

std::string whyNothingToExplain(const LogFacts &facts) {
  std::string text = "no DDP error and no failed collective in this log";
  for (const Symptom symptom : kDeaths) {
    if (const std::vector<Seen> deaths = sightingsOf(facts, symptom); !deaths.empty()) {
      const Sighting &death = *deaths.front().sighting;
      text += "\nit shows another failure, for which DDP is not at fault, at " + death.place.file +
              ":" + std::to_string(death.place.line) + ":\n    " + death.quote;
      break;
    }
  }
  if (!facts.skipped_files.empty())
    text += "\nnot read, being compressed or unreadable: " + someOf(facts.skipped_files);
  return text;
}

const char *name(Symptom symptom) {
  constexpr const char *kNames[] = {"different_models",
                                    "refused",
                                    "marked_twice",
                                    "graph_changed",
                                    "undefined_gradient",
                                    "internal_assert",
                                    "unfinished_reduction",
                                    "collective_mismatch",
                                    "hang",
                                    "peer_lost",
                                    "out_of_memory",
                                    "other_error",
                                    "killed"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Symptom::killed) + 1);
  return kNames[static_cast<std::size_t>(symptom)];
}

} // namespace ddplint::explain
