#include "rules/parted.h"

namespace ddplint {
namespace {

Diagnosis differingInput(Parting::Cause cause) {
  switch (cause) {
  case Parting::Cause::settings:
    return {.message = "the ranks' optimizers have different settings, so their weights part",
            .place = {.text = "the learning rate or another setting"},
            .help = "step the scheduler on every rank, and all-reduce whatever it follows"};
  case Parting::Cause::metric:
    return {.message = "the learning rate follows a metric that is not the same on all ranks",
            .place = {.text = "what the scheduler is given"},
            .help = "all-reduce the metric, and step the scheduler on every rank"};
  case Parting::Cause::moments:
    return {.message = "the ranks' optimizers have different states, so their weights part",
            .place = {.text = "the optimizer's state"},
            .help = "load or reset the optimizer's state on every rank"};
  case Parting::Cause::gradients:
    return {.message = "the ranks change the averaged gradients differently, so their weights part",
            .place = {.text = "the gradient that this leaves"},
            .help = "clip and scale on every rank, and only by values that all of them share"};
  default:
    return {.message = "one update gives each rank other weights",
            .place = {.text = "the result of this update"},
            .help = "average the gradient of all that the optimizer trains, and give it nothing "
                    "else that differs by rank"};
  }
}

} // namespace

std::optional<Diagnosis> divergentUpdate(Evidence &evidence, const Symptom &symptom) {
  using enum Parting::Cause;
  const Parting *parting = partingOf(symptom, {settings, metric, moments, gradients, update});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  constexpr auto kUser = Pointer::Pick::user;
  const Id made_at = parting->input != kNone ? graph.replicas.pieces[parting->input].defined_at
                                             : pieceOf(graph, *parting).defined_at;
  Diagnosis diagnosis = differingInput(parting->cause);
  diagnosis.place = {parting->stack != kNone ? parting->stack : parting->update,
                     diagnosis.place.text + " differs between " + nameRanks(graph, *parting),
                     kUser};
  if (siteOf(graph, parting->stack) != siteOf(graph, parting->other_stack) ||
      parting->stack == kNone)
    diagnosis.notes = forkNotes(evidence, *parting, diagnosis.place.stack);
  diagnosis.notes.insert(
      diagnosis.notes.end(),
      {{parting->other_stack, "last set here on " + nameRank(graph, parting->other), kUser},
       {parting->update, "this update parts " + namePieces(graph, *parting), kUser},
       {made_at, "made here", kUser}});
  return diagnosis;
}

} // namespace ddplint
