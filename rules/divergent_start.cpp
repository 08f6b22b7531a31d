#include "rules/parted.h"

namespace ddplint {

std::optional<Diagnosis> divergentStart(Evidence &evidence, const Symptom &symptom) {
  const Parting *parting = partingOf(symptom, {Parting::Cause::start});
  if (parting == nullptr)
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Piece &piece = pieceOf(graph, *parting);
  constexpr auto kUser = Pointer::Pick::user;
  const auto setBy = [&](int rank) { return "last set here on " + nameRank(graph, rank); };
  return Diagnosis{
      .message = "the ranks start from different values, and nothing makes them equal",
      .place = {piece.defined_at,
                nameRanks(graph, *parting) + " hold different values in " +
                    namePieces(graph, *parting),
                kUser},
      .notes = {{parting->stack, setBy(parting->rank), kUser},
                {parting->other_stack, setBy(parting->other), kUser},
                {piece.model_at,
                 piece.is_wrapped ? "this wrapper does not broadcast it"
                                  : "no wrapper broadcasts what is made here",
                 kUser}},
      .help = "broadcast it from the first rank before training, or make it from the same seed or "
              "file on every rank"};
}

} // namespace ddplint
