// What the rules about parted replicas have in common.
#pragma once

#include "rules/evidence.h"

namespace ddplint {

/// The symptom's parting, if it has one of these causes.
const Parting *partingOf(const Symptom &symptom, std::initializer_list<Parting::Cause> causes);

/// Such as "`head.weight` and 3 more".
std::string namePieces(const Graph &graph, const Parting &parting);
/// Such as "rank 3", for a position among the ranks that were run.
std::string nameRank(const Graph &graph, int rank);
/// Such as "ranks 0 and 3".
std::string nameRanks(const Graph &graph, const Parting &parting);
/// The first of its pieces.
const Piece &pieceOf(const Graph &graph, const Parting &parting);

/// Points at the test that sends its two ranks different ways around `near`, if one does.
std::vector<Pointer> forkNotes(Evidence &evidence, const Parting &parting, Id near);

} // namespace ddplint
