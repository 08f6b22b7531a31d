#include "rules/conditions.h"
#include "rules/evidence.h"
#include "rules/strategies.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// The stack of the first collective that gathers it.
Id gatherOf(const Execution &execution, Id parameter) {
  const auto is_its = [&](const Portion &portion) { return portion.parameter == parameter; };
  for (const Event &event : execution.events)
    if (const auto *call = std::get_if<Collective>(&event);
        call != nullptr && call->operation == "all_gather" && llvm::any_of(call->carries, is_its))
      return call->stack;
  return kNone;
}

/// Of the two steps, the one that uses the parameter comes first. Returns where it does.
Id findUse(Evidence &evidence, std::array<Id, 2> &steps, Id parameter) {
  // DeepSpeed itself reads every parameter in the backward, also on a rank that did not use it.
  const auto trains = [&](Id step) {
    const std::vector<Node> &nodes =
        evidence.graph.executions[evidence.graph.steps[step].execution].nodes;
    return llvm::any_of(nodes, [&](const Node &node) { return node.parameter == parameter; });
  };
  if (!trains(steps[0]) && trains(steps[1]))
    std::swap(steps[0], steps[1]);
  // A frozen parameter has no read on record, but is gathered where it is used.
  for (const bool by_read : {true, false})
    for (int attempt = 0; attempt < 2; ++attempt, std::swap(steps[0], steps[1])) {
      const Graph &graph = evidence.graph;
      const Execution &execution = graph.executions[graph.steps[steps[0]].execution];
      const Read *read = evidence.read(execution, parameter);
      if (const Id use = !by_read          ? gatherOf(execution, parameter)
                         : read != nullptr ? read->stack
                                           : kNone;
          use != kNone)
        return use;
    }
  return kNone;
}

/// Ranks can also choose by an index or a key, and a test that merely lies near is then no cause.
bool tellsApart(const Graph &graph, const std::array<Id, 2> &steps, Id site) {
  const auto ways = [&](Id step) {
    for (const Branch &branch : graph.steps[step].branches)
      if (branch.site == site)
        return std::pair(branch.taken, branch.not_taken);
    return std::pair(0, 0);
  };
  return ways(steps[0]) != ways(steps[1]);
}

/// A varying value that is read on a line that leads to `use`, as in `self.heads[rank](x)`.
const Choice *indexOnTheWay(const Graph &graph, Id step, Id use) {
  if (use == kNone)
    return nullptr;
  for (const Id frame : graph.stacks[use])
    for (const Choice &choice : graph.steps[step].choices)
      if (const Frame *site = siteOf(graph, choice.site);
          site != nullptr && choice.source != Choice::Source::step &&
          site->file == graph.frames[frame].file && site->line == graph.frames[frame].line)
        return &choice;
  return nullptr;
}

Pointer describeCall(const Graph &graph, const Failure &failure, std::size_t side) {
  const std::string rank =
      "rank " + std::to_string(graph.world.ranks[side == 0 ? failure.rank : failure.other]);
  const std::optional<Exchange> &waiting = failure.waiting.at(side);
  if (!waiting)
    return statement(rank + " has moved on");
  const Collective &call = waiting->call;
  return statement(
      rank + (failure.kind == Failure::Kind::mixed_parameters ? " calls " : " waits in ") +
          call.operation + (call.payload.empty() ? "" : " of " + call.payload) +
          describeCarried(graph, call),
      call.stack);
}

} // namespace

std::optional<Diagnosis> rankDependentParameter(Evidence &evidence, const Symptom &symptom) {
  using Why = Culprit::Why;
  if (!symptom.culprit || !(symptom.is(Why::gathered_by_some) || symptom.is(Why::reduced_by_some) ||
                            symptom.is(Why::misplaced)))
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Failure &failure = *symptom.failure;
  std::array steps{failure.witness.back()[failure.rank], failure.witness.back()[failure.other]};
  const Id use = findUse(evidence, steps, symptom.parameter());
  Condition condition = evidence.conditions.find({steps[1]}, {steps[0]}, use);
  if (!tellsApart(graph, steps, condition.branch)) {
    const Choice *index = indexOnTheWay(graph, steps[0], use);
    condition.branch = index != nullptr ? index->site : kNone;
    condition.cause = index != nullptr ? index : condition.cause;
  }
  const Strategy strategy = wrapperOf(graph, symptom.parameter()).strategy;

  Diagnosis diagnosis{.message = std::string(symptom.is(Why::misplaced)
                                                 ? "the ranks send {} in different orders"
                                                 : "only some ranks use {}") +
                                 (failure.kind == Failure::Kind::mixed_parameters
                                      ? ", so different parameters are mixed up with no error"
                                      : ", so their collectives do not match"),
                      .place = {use, "not every rank uses the same ones here"},
                      .help = adviseOnOneSidedUse(strategy, symptom.culprit->why)};
  if (condition.branch != kNone) {
    diagnosis.place = {condition.branch, describe(condition)};
    diagnosis.notes = {{use, "used here"}};
  } else if (use == kNone && failure.waiting[0]) {
    diagnosis.place.stack = failure.waiting[0]->call.stack;
  }
  for (const int side : failure.rank < failure.other ? std::array{0, 1} : std::array{1, 0})
    diagnosis.notes.push_back(describeCall(graph, failure, side));
  llvm::append_range(diagnosis.notes, sourceNotes(graph, condition));
  return diagnosis;
}

} // namespace ddplint
