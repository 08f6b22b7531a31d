#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

void misscaledGather(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  constexpr double kRounding = 1e-3;
  const Graph &graph = evidence.graph;
  // Adam and its kin divide the gradient by its own size, so a constant factor changes nothing.
  if (!llvm::is_contained(graph.training.optimizers, "SGD") || !averagesOverRanks(graph))
    return;
  const double ranks = graph.world.size;
  const std::string times = std::to_string(graph.world.size) + " times too ";
  for (const auto &[gather, is_one_loss] : jointGathers(graph)) {
    if (gather.route == Gather::Route::in_place && isNear(gather.gain, 1 / ranks, kRounding))
      warn(
          {.message = "the gradient of a loss that is averaged in place is " + times + "small",
           .place = {gather.stack, "autograd does not see this sum, but sees the division after it",
                     Pointer::Pick::user},
           .help = "average a copy, such as loss.detach().clone(), and call backward on the loss"},
          kNone);
    const bool is_summed = gather.route == Gather::Route::summed;
    // Only a mean tells what scale was meant.
    if (!gather.is_mean || !(is_summed || (gather.route == Gather::Route::own_part && is_one_loss)))
      continue;
    // DDP averages over the ranks, which a sum in the gather's backward makes up for.
    const double scale = gather.multiplier * gather.gain / (is_summed ? 1 : ranks);
    const bool is_small = isNear(scale, 1 / ranks, kRounding) && !gather.is_rescaled;
    if (!is_small && !isNear(scale, ranks, kRounding))
      continue;
    warn({.message = "the gradient through a gather is " + times + (is_small ? "small" : "large"),
          .place = {gather.stack,
                    !is_small   ? "its backward makes up for DDP's average already"
                    : is_summed ? "its backward averages over the ranks, and so does DDP"
                                : "each rank keeps only its own rows' gradient, which DDP then "
                                  "averages",
                    Pointer::Pick::user},
          .notes = {{gather.multiplied_at, "the loss is multiplied here", Pointer::Pick::user},
                    {gather.compared_at, "the loss compares the gathered rows here",
                     Pointer::Pick::user}},
          .help = is_small ? "gather with torch.distributed.nn.functional.all_gather, whose "
                             "backward sums over the ranks"
                           : "do not multiply by the number of ranks"},
         kNone);
  }
}

} // namespace ddplint
