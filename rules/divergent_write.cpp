#include "rules/parted.h"

namespace ddplint {

std::optional<Diagnosis> divergentWrite(Evidence &evidence, const Symptom &symptom) {
  const Parting *parting = partingOf(symptom, {Parting::Cause::write});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Piece &piece = pieceOf(graph, *parting);
  const std::string names = namePieces(graph, *parting);
  const bool is_buffer = piece.kind == Piece::Kind::buffer;
  Diagnosis diagnosis{
      .message = std::string("the ranks write different values to ") +
                 (is_buffer ? "a buffer" : "their weights") + ", and so train different models",
      .place = {parting->stack, nameRanks(graph, *parting) + " leave different values in " + names,
                Pointer::Pick::user},
      .help = "all-reduce or gather what the write is computed from, or broadcast its result"};
  if (parting->stack == kNone) {
    diagnosis.place.stack = piece.defined_at;
    return diagnosis;
  }
  if (siteOf(graph, parting->stack) != siteOf(graph, parting->other_stack)) {
    diagnosis.place.text = nameRank(graph, parting->rank) + " changes " + names + " here, and " +
                           nameRank(graph, parting->other) + " does not";
    diagnosis.notes = forkNotes(evidence, *parting, parting->stack);
    diagnosis.help = "make the change on every rank, or broadcast its result";
  }
  if (piece.is_wrapped && usesDdp(graph))
    diagnosis.notes.push_back({piece.model_at,
                               is_buffer ? "this wrapper does not broadcast it"
                                         : "DDP makes the weights equal only once, here",
                               Pointer::Pick::user});
  diagnosis.notes.push_back({piece.defined_at, "defined here", Pointer::Pick::user});
  return diagnosis;
}

} // namespace ddplint
