#include "rules/parted.h"

namespace ddplint {

std::optional<Diagnosis> skippedUpdate(Evidence &evidence, const Symptom &symptom) {
  const Parting *parting = partingOf(symptom, {Parting::Cause::skip});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  return Diagnosis{
      .message = "one rank leaves out an update that another makes, so their weights part",
      .place = {parting->update,
                nameRank(graph, parting->other) + " updates " + namePieces(graph, *parting) +
                    " here, and " + nameRank(graph, parting->rank) + " does not",
                Pointer::Pick::user},
      .notes = forkNotes(evidence, *parting, parting->update),
      .help = "update on every rank or on none: all-reduce the value that decides, or test the "
              "averaged gradients"};
}

} // namespace ddplint
