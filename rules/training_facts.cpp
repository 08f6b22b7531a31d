#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <map>

namespace ddplint {
namespace {

/// Ranks that put their own rows first add up one loss in different orders.
constexpr double kRoundingOfLoss = 1e-5;

const RankShare *shareOf(const Loader &loader, Id rank) {
  const auto found =
      llvm::find_if(loader.shares, [&](const RankShare &share) { return share.rank == rank; });
  return found != loader.shares.end() ? &*found : nullptr;
}

} // namespace

bool trainTogether(const Graph &graph, Id first, Id second) {
  return llvm::any_of(graph.wrappers, [&](const Wrapper &wrapper) {
    const std::vector<Id> members = membersOf(graph, wrapper.group);
    return llvm::is_contained(members, first) && llvm::is_contained(members, second);
  });
}

bool allTrainTogether(const Graph &graph) {
  return llvm::all_of(graph.wrappers, [&](const Wrapper &wrapper) {
    return membersOf(graph, wrapper.group).size() == graph.world.ranks.size();
  });
}

bool averagesOverRanks(const Graph &graph) {
  return allTrainTogether(graph) && llvm::none_of(graph.wrappers, [](const Wrapper &wrapper) {
           return wrapper.strategy == Strategy::by_hand;
         });
}

std::optional<Compared> compared(const Loader &loader, const Overlap &overlap) {
  const RankShare *first = shareOf(loader, overlap.first);
  const RankShare *second = shareOf(loader, overlap.second);
  if (first == nullptr || second == nullptr)
    return std::nullopt;
  if (overlap.basis == Overlap::Basis::rows)
    return Compared{*first, *second, first->rows, second->rows};
  if (first->content == 0 || first->content != second->content ||
      first->dataset_size != second->dataset_size)
    return std::nullopt;
  return Compared{*first, *second, first->indices, second->indices};
}

bool isInStep(const Overlap &overlap, const Compared &samples) {
  return overlap.in_sequence >= (samples.fewest() + 1) / 2;
}

Diagnosis atLoader(const Loader &loader, std::string message, std::string label, std::string help,
                   const std::vector<Pointer> &causes) {
  const bool is_stream = loader.sampler == Loader::Sampler::stream;
  std::vector<Pointer> notes{{loader.sampler_at,
                              is_stream ? "the samples come from here" : "this picks the samples",
                              Pointer::Pick::user}};
  llvm::append_range(notes, causes);
  notes.push_back(
      {loader.rebuilt_at, "a framework makes its own loader from it here", Pointer::Pick::user});
  notes.push_back({loader.loop_at, "the batches are taken here", Pointer::Pick::user});
  return {.message = std::move(message),
          .place = {loader.stack, std::move(label), Pointer::Pick::user},
          .notes = std::move(notes),
          .help = std::move(help)};
}

Pointer lastSeed(const Training &training) {
  return {training.seeded_at, "the last seed is set here", Pointer::Pick::user};
}

std::vector<JointGather> jointGathers(const Graph &graph) {
  const auto &by_rank = graph.training.backwards;
  if (by_rank.empty() || !allTrainTogether(graph))
    return {};
  std::vector<JointGather> found;
  std::map<Id, bool> is_one_loss;
  for (std::size_t number = 0; number < by_rank[0].size(); ++number)
    for (std::size_t position = 0; const Gather &gather : by_rank[0][number].gathers) {
      bool &is_one = is_one_loss.try_emplace(gather.stack, true).first->second;
      for (const std::vector<Backward> &other : by_rank)
        if (number < other.size() && position < other[number].gathers.size())
          is_one &= isNear(other[number].gathers[position].loss, gather.loss, kRoundingOfLoss);
      found.push_back({gather});
      ++position;
    }
  for (JointGather &each : found)
    each.is_one_loss = is_one_loss[each.gather.stack];
  return found;
}

bool isNear(double value, double wanted, double tolerance) {
  return std::abs(value - wanted) <= tolerance * std::abs(wanted);
}

std::string rankPair(const Graph &graph, Id first, Id second) {
  return "ranks " + std::to_string(graph.world.ranks[first]) + " and " +
         std::to_string(graph.world.ranks[second]);
}

std::string percent(double fraction) { return std::to_string(std::lround(100 * fraction)) + "%"; }

} // namespace ddplint
