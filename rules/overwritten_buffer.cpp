#include "rules/parted.h"

namespace ddplint {

std::optional<Diagnosis> overwrittenBuffer(Evidence &evidence, const Symptom &symptom) {
  const Parting *parting = partingOf(symptom, {Parting::Cause::overwrite});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Piece &piece = pieceOf(graph, *parting);
  return Diagnosis{
      .message = "each rank updates a buffer by itself, and DDP keeps only the first rank's",
      .place = {parting->stack,
                "what " + nameRank(graph, parting->rank) + " writes to " +
                    namePieces(graph, *parting) + " is lost",
                Pointer::Pick::user},
      .notes = {{piece.model_at,
                 "this wrapper broadcasts " + nameRank(graph, parting->other) +
                     "'s buffers before each forward",
                 Pointer::Pick::user},
                {piece.defined_at, "defined here", Pointer::Pick::user}},
      .help = "all-reduce or gather what the update is computed from, so that the buffer learns "
              "from every rank's data"};
}

} // namespace ddplint
