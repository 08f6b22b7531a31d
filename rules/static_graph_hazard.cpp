#include "flow/hooks.h"
#include "rules/conditions.h"
#include "rules/evidence.h"

namespace ddplint {
namespace {

const Run *firstGradRun(const Execution &execution) {
  for (const Event &event : execution.events)
    if (const auto *run = std::get_if<Run>(&event); run != nullptr && run->kind == Run::Kind::grad)
      return run;
  return nullptr;
}

Diagnosis startsUnsynchronized(Evidence &evidence, const Symptom &symptom) {
  const auto *forward = evidence.event<Forward>(symptom, symptom.failure->forward);
  Diagnosis diagnosis{.message = "static_graph cannot start with a step that is not synchronized",
                      .help =
                          "synchronize every micro-batch of the first step, or drop static_graph"};
  if (forward != nullptr) {
    diagnosis.place = {forward->unsynced_at != kNone ? forward->unsynced_at : forward->stack,
                       "synchronization is off for the first backward"};
    diagnosis.notes = {{forward->stack, "the first forward"}};
  }
  return diagnosis;
}

Diagnosis neverAverages(Evidence &evidence, const Symptom &symptom) {
  Diagnosis diagnosis{.message = "static_graph never averages the gradients of {}",
                      .place = {evidence.backwardStack(symptom),
                                "the loss does not pass through what forward returns"},
                      .help = "drop static_graph"};
  if (const Run *run = firstGradRun(evidence.execution(symptom)))
    diagnosis.place = {run->stack, "static_graph takes this for the first step's backward"};
  return diagnosis;
}

bool isUsedInCheckpoint(const Graph &graph, Id parameter) {
  for (const Execution &execution : graph.executions)
    for (const Segment &segment : execution.segments)
      if (reachableParameters(execution, segment.captured, graph.parameters.size())[parameter])
        return true;
  return false;
}

Diagnosis countVaries(Evidence &evidence, const Symptom &symptom) {
  const Failure &failure = *symptom.failure;
  const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
  const Id use = read != nullptr ? read->stack : kNone;
  const Condition condition =
      evidence.conditions.find({failure.step()}, {failure.witness.front()[failure.rank]}, use);
  const bool checkpoints = isUsedInCheckpoint(evidence.graph, symptom.parameter());
  return {
      .message = "{} [takes|take] part in more or fewer backward runs than static_graph recorded",
      .place = {condition.branch != kNone ? condition.branch : evidence.backwardStack(symptom),
                describe(condition)},
      .notes = {{use, "used here"}, {evidence.backwardStack(symptom), "in this backward"}},
      .help = checkpoints
                  ? "drop static_graph; if checkpoints made it necessary, pass use_reentrant=False"
                  : "run the same backward calls in every step, or drop static_graph",
      .cause = checkpoints ? Cause::reentrant_checkpoint : Cause::other};
}

} // namespace

std::optional<Diagnosis> staticGraphHazard(Evidence &evidence, const Symptom &symptom) {
  if (symptom.is(Failure::Kind::internal_assert))
    return startsUnsynchronized(evidence, symptom);
  if (symptom.is(Culprit::Why::still_recording) && !evidence.hiddenOutput(symptom))
    return neverAverages(evidence, symptom);
  if (evidence.absence(symptom).kind == Absence::Kind::conditional &&
      evidence.onlyCountVaries(symptom))
    return countVaries(evidence, symptom);
  if (!symptom.is(Culprit::Why::recorded_unused))
    return std::nullopt;
  const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
  const auto flag = evidence.workingFlag(symptom, Setting::find_unused_parameters);
  return Diagnosis{
      .message = "static_graph never averages {}, whose gradient was undefined in the first step",
      .place = {read != nullptr ? read->stack : evidence.backwardStack(symptom), "used here"},
      .notes = {{evidence.backwardStack(symptom), "a later step gives them a gradient here"}},
      .help = flag ? "use " + *flag + " in place of static_graph" : "drop static_graph"};
}

} // namespace ddplint
