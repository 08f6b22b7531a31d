#include "rules/parted.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

const Parting *partingOf(const Symptom &symptom, std::initializer_list<Parting::Cause> causes) {
  if (symptom.failure == nullptr)
    return nullptr;
  const std::optional<Parting> &parting = symptom.failure->parting;
  return parting && llvm::is_contained(causes, parting->cause) ? &*parting : nullptr;
}

const Piece &pieceOf(const Graph &graph, const Parting &parting) {
  return graph.replicas.pieces[parting.pieces.front()];
}

std::string namePieces(const Graph &graph, const Parting &parting) {
  const std::size_t more = parting.pieces.size() - 1;
  return "`" + pieceOf(graph, parting).name + "`" +
         (more == 0 ? "" : " and " + std::to_string(more) + " more");
}

std::string nameRank(const Graph &graph, int rank) {
  return "rank " + std::to_string(graph.world.ranks[rank]);
}

std::string nameRanks(const Graph &graph, const Parting &parting) {
  const auto [low, high] = std::minmax(parting.rank, parting.other);
  return "ranks " + std::to_string(graph.world.ranks[low]) + " and " +
         std::to_string(graph.world.ranks[high]);
}

std::vector<Pointer> forkNotes(Evidence &evidence, const Parting &parting, Id near) {
  const Graph &graph = evidence.graph;
  const Id own = parting.witness.back()[parting.rank];
  const Id theirs = parting.witness.back()[parting.other];
  const Condition &condition = evidence.conditions.find({own}, {theirs}, near);
  const auto ways = [&](Id step) {
    for (const Branch &branch : graph.steps[step].branches)
      if (siteOf(graph, branch.site) == siteOf(graph, condition.branch))
        return std::pair(branch.taken, branch.not_taken);
    return std::pair(0, 0);
  };
  // A library has tests of its own on the rank, such as for its log.
  const Frame *site = siteOf(graph, condition.branch);
  if (site == nullptr || graph.files[site->file].library || ways(own) == ways(theirs))
    return {};
  return {{condition.branch, nameRanks(graph, parting) + " go different ways here"}};
}

} // namespace ddplint
