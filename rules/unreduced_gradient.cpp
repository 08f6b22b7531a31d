#include "flow/hooks.h"
#include "rules/evidence.h"

namespace ddplint {
namespace {

using Why = Culprit::Why;

Diagnosis assigned(Evidence &evidence, const Symptom &symptom, const Culprit &culprit) {
  const auto *write = evidence.event<GradientWrite>(symptom, culprit.event);
  const Id written_at = write != nullptr ? write->stack : kNone;
  Diagnosis diagnosis{.place = {written_at, "this writes a value that differs between ranks"},
                      .help = "use backward(), or all-reduce the gradients yourself"};
  for (Id index = culprit.event; index >= 0; --index)
    if (const auto *run = evidence.event<Run>(symptom, index);
        run && run->kind == Run::Kind::grad) {
      diagnosis.notes = {{written_at, "assigned to .grad here"}};
      diagnosis.place = {run->stack, "autograd.grad fires none of DDP's hooks"};
      break;
    }
  return diagnosis;
}

Diagnosis bypassed(Evidence &evidence, const Symptom &symptom) {
  const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
  return {.place = {read != nullptr ? read->stack : evidence.backwardStack(symptom),
                    "this does not go through the wrapper", Pointer::Pick::outermost},
          .notes = {{evidence.backwardStack(symptom), "so the backward here is not reduced"}},
          .help = "call the wrapper itself, not ddp.module or one of its methods",
          .cause = Cause::bypassed_wrapper};
}

Diagnosis leftOut(const Graph &graph, const Execution &execution, const ShardUse &use,
                  Id parameter) {
  Diagnosis diagnosis{.message = "the update misses a gradient of {} that FSDP has not reduced",
                      .place = {use.stack, "updated here"},
                      .help = "run a unit's forward and backward through the root, once each"};
  if (use.origin != kNone) {
    diagnosis.notes = {diagnosis.place};
    diagnosis.place = {use.origin, "the reduction is turned off here"};
    diagnosis.help = "turn it on again before the step's last backward";
    return diagnosis;
  }
  for (const Segment &segment : execution.segments)
    if (reachableParameters(execution, segment.captured, graph.parameters.size())[parameter]) {
      diagnosis.notes = {diagnosis.place};
      diagnosis.place = {segment.stack,
                         "FSDP reduces a unit after only one of its reentrant checkpoints"};
      diagnosis.help = "pass use_reentrant=False";
      diagnosis.cause = Cause::reentrant_checkpoint;
      break;
    }
  return diagnosis;
}

} // namespace

/// The ranks stay one model, so nothing fails: the gradient only joins a later step's.
void unreducedShards(Evidence &evidence, Setting, const Warn &warn) {
  for (const Execution &execution : evidence.graph.executions)
    for (const ShardUse &use : execution.shard_uses)
      if (use.kind == ShardUse::Kind::unreduced)
        for (const Id parameter : use.parameters)
          warn(leftOut(evidence.graph, execution, use, parameter), parameter);
}

std::optional<Diagnosis> unreducedGradient(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.culprit || symptom.failure == nullptr || evidence.isCheckpointReuse(symptom))
    return std::nullopt;
  const Culprit &culprit = *symptom.culprit;
  const auto *forward = evidence.event<Forward>(symptom, culprit.forward);
  Diagnosis diagnosis;
  if (culprit.why == Why::assigned) {
    diagnosis = assigned(evidence, symptom, culprit);
  } else if (culprit.why == Why::bypassed) {
    diagnosis = bypassed(evidence, symptom);
  } else if (culprit.why == Why::no_sync) {
    diagnosis = {.place = {forward->unsynced_at, "synchronization is turned off here"},
                 .notes = {{forward->stack, "and is still off for the step's last forward"}},
                 .help = "run the last forward of each step outside no_sync; the forward reads the "
                         "flag, not the backward"};
  } else if (culprit.why == Why::after_reduction || culprit.why == Why::repeated) {
    diagnosis = {.place = {evidence.backwardStack(symptom), "a second backward for one forward"},
                 .help = "add the losses and run one backward"};
    if (const Read *read = evidence.read(evidence.execution(symptom), culprit.parameter))
      diagnosis.notes = {{read->stack, "first used here", Pointer::Pick::outermost}};
    if (forward != nullptr)
      diagnosis.notes.push_back(
          {forward->compiled_at, "compiled here, so the first backward reaches every parameter"});
  } else if (culprit.why == Why::cleared) {
    return Diagnosis{.message = "the gradient of {} is cleared before DDP has averaged it",
                     .place = {evidence.backwardStack(symptom), "DDP expects it in this backward"},
                     .help = "clear gradients only after a synchronized backward"};
  } else {
    return std::nullopt;
  }
  diagnosis.message =
      culprit.why == Why::repeated
          ? "{} [receives|receive] a second gradient during one reduction"
          : "{} [keeps|keep] a gradient that is not averaged, so the ranks drift apart";
  return diagnosis;
}

} // namespace ddplint
