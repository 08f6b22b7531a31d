#include "rules/conditions.h"
#include "rules/evidence.h"
#include "rules/strategies.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

/// Its first use. A frozen parameter has none on record, but is gathered where it is used.
Id useIn(Evidence &evidence, Id step, Id parameter) {
  const Execution &execution = evidence.graph.executions[evidence.graph.steps[step].execution];
  if (const Read *read = evidence.read(execution, parameter))
    return read->stack;
  const auto is_its = [&](const Portion &portion) { return portion.parameter == parameter; };
  for (const Event &event : execution.events)
    if (const auto *call = std::get_if<Collective>(&event);
        call != nullptr && call->operation == "all_gather" && llvm::any_of(call->carries, is_its))
      return call->stack;
  return kNone;
}

Pointer describeCall(const Graph &graph, const Failure &failure, std::size_t side) {
  const std::string rank =
      "rank " + std::to_string(graph.world.ranks[side == 0 ? failure.rank : failure.other]);
  const std::optional<Exchange> &waiting = failure.waiting.at(side);
  if (!waiting)
    return statement(rank + " has moved on");
  const Collective &call = waiting->call;
  return statement(rank + (failure.kind == Failure::Kind::mixed_parameters ? " calls " : " waits in ") +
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
  Id with = failure.witness.back()[failure.rank];
  Id without = failure.witness.back()[failure.other];
  if (useIn(evidence, with, symptom.parameter()) == kNone)
    std::swap(with, without);
  const Id use = useIn(evidence, with, symptom.parameter());
  const Condition condition = evidence.conditions.find({without}, {with}, use);
  const Strategy strategy = wrapperOf(graph, symptom.parameter()).strategy;

  Diagnosis diagnosis{
      .message = std::string(symptom.is(Why::misplaced) ? "the ranks send {} in different orders"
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
