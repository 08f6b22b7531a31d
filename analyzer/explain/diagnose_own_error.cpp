#include "explain/diagnose_own_error.h"

#include "explain/wording.h"
#include "report/text.h"

#include <algorithm>

namespace ddplint::explain {
namespace {

constexpr std::size_t kMostListsShown = 8;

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

} // namespace

Diagnosis diagnoseOwnError(const LogFacts &facts, const Seen &error) {
  if (error.sighting->meaning != nullptr)
    return diagnoseByWording(error);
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

} // namespace ddplint::explain
