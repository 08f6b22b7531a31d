#include "verify/expectation.h"

#include "judge/findings.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint::verify {
namespace {

using Kind = Failure::Kind;

void addSite(const Graph &graph, Id stack, std::vector<Site> &sites) {
  // An archive's lines are those of its sources, which no real rank has on its stack.
  if (graph.front_end == Graph::FrontEnd::torchscript)
    return;
  Site site{placeOf(graph, stack, Pointer::Pick::user), placeOf(graph, stack)};
  const auto is_same = [&](const Site &other) {
    return other.own.sameLine(site.own) && other.innermost.sameLine(site.innermost);
  };
  if (!site.own.file.empty() && llvm::none_of(sites, is_same))
    sites.push_back(std::move(site));
}

std::vector<ExpectedWrapper> expectedWrappers(const Graph &graph) {
  std::vector<ExpectedWrapper> wrappers;
  for (const Wrapper &wrapper : graph.wrappers) {
    Names &names = wrappers.emplace_back().parameters;
    for (const Id parameter : wrapper.parameters)
      names.push_back(graph.parameters[parameter].name);
  }
  std::set<std::pair<Id, Id>> forwards;
  for (const Execution &execution : graph.executions)
    for (const Event &event : execution.events)
      if (const auto *forward = std::get_if<Forward>(&event))
        forwards.emplace(forward->wrapper, forward->stack);
  for (const auto &[wrapper, stack] : forwards)
    addSite(graph, stack, wrappers[wrapper].forwards);
  return wrappers;
}

/// DDP's collectives are in every step, so only those of the job tell one stall from another.
void addWaitingSites(const Graph &graph, const Failure &failure, std::vector<Site> &sites) {
  for (const auto &waiting : failure.waiting)
    if (waiting && waiting->kind == Exchange::Kind::recorded &&
        waiting->call.purpose == Collective::Purpose::job)
      addSite(graph, waiting->call.stack, sites);
  for (const auto &waiting : failure.waiting)
    if (waiting && sites.empty())
      addSite(graph, waiting->call.stack, sites);
}

/// Of an exception as Python prints it, which is with its type first.
std::string typeOf(const std::string &error) { return error.substr(0, error.find(':')); }

void addRaisingSite(const Graph &graph, const Failure &failure, Expectation &expected) {
  const auto &events = graph.executions[graph.steps[failure.step()].execution].events;
  expected.at_next_forward = failure.event == std::ssize(events);
  if (expected.at_next_forward)
    return;
  const Event &event = events[failure.event];
  const auto add = [&](const auto &each) {
    if constexpr (requires { each.stack; })
      addSite(graph, each.stack, expected.sites);
  };
  std::visit(add, event);
  const auto *raise = std::get_if<Raise>(&event);
  expected.needs_compiler = raise != nullptr && raise->origin == Raise::Origin::compiler;
  if (expected.needs_compiler) // The code that Dynamo traces is on no real stack.
    expected.sites.clear();
  if (raise != nullptr)
    expected.error_type = expected.needs_compiler ? "Unsupported" : typeOf(raise->message);
}

Expectation expectationOf(const Graph &graph, const Failure &failure) {
  Expectation expected{.kind = failure.kind,
                       .rejection = failure.rejection,
                       .rank = graph.world.ranks[failure.rank],
                       .wrapper = failure.wrapper};
  if (failure.kind == Kind::refused) {
    addSite(graph, graph.wrappers[failure.wrapper].stack, expected.sites);
    return expected;
  }
  for (const Culprit &culprit : failure.culprits)
    expected.parameters.push_back(graph.parameters[culprit.parameter].name);
  if (failure.parting && failure.parting->cause != Parting::Cause::metric)
    for (const Id piece : failure.parting->pieces)
      expected.parameters.push_back(graph.replicas.pieces[piece].name);
  if (failure.event != kNone)
    addRaisingSite(graph, failure, expected);
  else
    addWaitingSites(graph, failure, expected.sites);
  for (const auto &waiting : failure.waiting)
    if (waiting)
      for (const Portion &portion : waiting->call.carries)
        expected.carried.push_back(graph.parameters[portion.parameter].name);
  return expected;
}

/// Two outcomes of one fault, of which timing decides the one that shows.
struct Race {
  Kind predicted;
  Kind shown;
  const char *awaited_purpose = nullptr; ///< Of the collective in which a rank must be waiting.
};
constexpr std::array kRaces{
    // The rank that is awaited ends, or comes to another collective first.
    Race{Kind::hang, Kind::collective_mismatch},
    Race{Kind::collective_mismatch, Kind::hang},
    // The ranks slip by a step, and the other makes up for it before the run ends.
    Race{Kind::hang, Kind::silent_divergence, "gradients"},
    // The rank that lacks a gradient comes to a collective, or to its end, before its next forward.
    Race{Kind::unfinished_reduction, Kind::collective_mismatch, "gradients"},
    Race{Kind::unfinished_reduction, Kind::hang, "gradients"},
    // One rank's constructor goes on while the other's is about to raise.
    Race{Kind::refused, Kind::collective_mismatch, "constructor"},
};

bool isStall(Kind kind) { return kind == Kind::hang || kind == Kind::collective_mismatch; }

bool hasKind(const Expectation &expected, const Incident &incident) {
  return expected.kind == incident.kind || llvm::any_of(kRaces, [&](const Race &race) {
           return race.predicted == expected.kind && race.shown == incident.kind &&
                  (race.awaited_purpose == nullptr ||
                   llvm::is_contained(incident.awaited_purposes, race.awaited_purpose));
         });
}

bool isAt(const Site &site, const Places &stack) {
  // Under a trainer, one line of the user's leads to everything, and the library's file says more.
  // Its line can depend on the backend.
  if (!stack.empty() && stack.front().library && site.innermost.library &&
      stack.front().file != site.innermost.file)
    return false;
  return llvm::any_of(stack, [&](const Place &place) { return place.sameLine(site.own); });
}

/// Null if the incident is where it was expected.
const Site *missedSite(const Prediction &prediction, const Expectation &expected,
                       const Incident &incident) {
  // The error that lost the race has no line, and the collective's purpose stands for one.
  if (isStall(incident.kind) && !isStall(expected.kind))
    return nullptr;
  const std::vector<Site> &sites =
      expected.at_next_forward ? prediction.wrappers[expected.wrapper].forwards : expected.sites;
  const auto is_seen = [&](const Site &site) {
    return llvm::any_of(incident.stacks, [&](const Places &stack) { return isAt(site, stack); });
  };
  if (!isStall(expected.kind) && llvm::any_of(sites, is_seen))
    return nullptr;
  const auto missed = llvm::find_if_not(sites, is_seen);
  return missed == sites.end() ? nullptr : &*missed;
}

Names namesIn(const Incident &incident, const ExpectedWrapper &wrapper) {
  Names names = incident.parameters;
  for (const int index : incident.indices)
    names.push_back(index < std::ssize(wrapper.parameters) ? wrapper.parameters[index]
                                                           : "index " + std::to_string(index));
  return names;
}

/// Empty if the two have a name in common, or if one has none.
std::string compareLoosely(const Names &predicted, const Names &shown) {
  if (predicted.empty() || shown.empty() ||
      std::ranges::find_first_of(predicted, shown) != predicted.end())
    return "";
  return "it was predicted for `" + predicted.front() + "`, and showed for `" + shown.front() + "`";
}

/// Empty if the parameters agree, or if one side names none.
std::string compareParameters(const Prediction &prediction, const Expectation &expected,
                              const Incident &incident) {
  if (isStall(expected.kind))
    return compareLoosely(expected.carried, incident.carried);
  const Names shown = namesIn(incident, prediction.wrappers[expected.wrapper]);
  if (std::string difference = compareLoosely(expected.parameters, shown);
      !difference.empty() || shown.empty() || expected.parameters.empty())
    return difference;
  const std::set<std::string> shown_set(shown.begin(), shown.end());
  const auto is_shown = [&](const std::string &name) { return shown_set.contains(name); };
  // State that has parted spreads to other state.
  if (!prediction.is_exact || expected.kind == Kind::parted_replicas)
    return "";
  if (const auto absent = llvm::find_if_not(expected.parameters, is_shown);
      absent != expected.parameters.end() && incident.lists_all && incident.rank == expected.rank)
    return "it was predicted for `" + *absent + "` too";
  std::set<std::string> predicted;
  for (const Expectation &other : prediction.failures)
    if (other.kind == expected.kind)
      predicted.insert(other.parameters.begin(), other.parameters.end());
  for (const std::string &name : shown)
    if (!predicted.contains(name))
      return "it was not predicted for `" + name + "`";
  return "";
}

bool isLeftToLuck(const Graph &graph, const Failure &failure) {
  for (const std::vector<Id> &steps : failure.witness)
    for (const Id step : steps)
      for (const Choice &choice : graph.steps[step].choices)
        if (choice.source == Choice::Source::data || choice.source == Choice::Source::chance)
          return true;
  return false;
}

} // namespace

Prediction predictionOf(const Graph &graph, const Verdict &verdict) {
  if (verdict.failures.empty())
    return {};
  Prediction prediction{.wrappers = expectedWrappers(graph),
                        .is_exact = !isLeftToLuck(graph, verdict.failures.front())};
  for (const Failure &failure : verdict.failures)
    prediction.failures.push_back(expectationOf(graph, failure));
  return prediction;
}

std::optional<Note> findDiscrepancy(const Prediction &prediction, const Incident &incident) {
  std::optional<Note> of_place, of_parameters;
  for (const Expectation &expected : prediction.failures) {
    if (!hasKind(expected, incident))
      continue;
    if (const Site *missed = missedSite(prediction, expected, incident)) {
      if (!of_place)
        of_place = {missed->own, "it was predicted for another line"};
      continue;
    }
    const std::string difference = compareParameters(prediction, expected, incident);
    if (difference.empty())
      return std::nullopt;
    if (!of_parameters)
      of_parameters = {{}, difference};
  }
  if (of_parameters || of_place)
    return of_parameters ? of_parameters : of_place;
  return Note{{}, std::string("the prediction was ") + name(prediction.failures.front().kind)};
}

bool isPredictedRejection(const Prediction &prediction, const Raised &raised) {
  const auto is_there = [&](const Site &site) { return isAt(site, raised.places); };
  return llvm::any_of(prediction.failures, [&](const Expectation &expected) {
    return expected.rejection == Rejection::raised &&
           expected.error_type == typeOf(raised.message) &&
           (expected.sites.empty() || llvm::any_of(expected.sites, is_there));
  });
}

} // namespace ddplint::verify
