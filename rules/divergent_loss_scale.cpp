#include "rules/parted.h"

namespace ddplint {

std::optional<Diagnosis> divergentLossScale(Evidence &evidence, const Symptom &symptom) {
  const Parting *parting = partingOf(symptom, {Parting::Cause::loss_scale});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Piece &piece = pieceOf(graph, *parting);
  const char *difference = piece.kind == Piece::Kind::loss_scale
                               ? " have different scales"
                               : " will grow their scales in different steps";
  return Diagnosis{
      .message =
          "the ranks scale their losses differently, so the averaged gradient is wrong on all",
      .place = {parting->stack != kNone ? parting->stack : piece.defined_at,
                nameRanks(graph, *parting) + difference, Pointer::Pick::user},
      .notes = {{parting->other_stack, "last set here on " + nameRank(graph, parting->other),
                 Pointer::Pick::user},
                {piece.defined_at, "each rank has a scaler of its own", Pointer::Pick::user}},
      .help = "update and load the scaler alike on every rank; after a Join, broadcast its "
              "state_dict()"};
}

} // namespace ddplint
