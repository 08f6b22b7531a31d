#include "rules/evidence.h"
#include "rules/training_facts.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

constexpr const char *kGatherWithGradient =
    "gather with torch.distributed.nn.functional.all_gather, whose backward sums over the ranks";

/// A detach on the gather's own line only suits the call. One before it stops a gradient on
/// purpose.
bool stopsGradientOnPurpose(const Evidence &evidence, const Gather &gather) {
  const Graph &graph = evidence.graph;
  const Frame *detach = siteOf(graph, gather.detached_at);
  if (detach == nullptr || gather.stack == kNone)
    return false;
  if (gather.starves && llvm::is_contained(evidence.analysis.usage.gradient, Gradient::never))
    return false;
  return llvm::none_of(graph.stacks[gather.stack], [&](Id id) {
    return graph.frames[id].file == detach->file && graph.frames[id].line == detach->line;
  });
}

} // namespace

void cutGather(Evidence &evidence, Setting /*setting*/, const Warn &warn) {
  const std::string ranks = std::to_string(evidence.graph.world.size);
  for (const auto &[gather, is_one_loss] : jointGathers(evidence.graph)) {
    const Pointer use{gather.compared_at, "the loss compares the gathered rows here",
                      Pointer::Pick::user};
    // A statistic of the gathered rows, such as their mean, is often meant to be a constant.
    if (gather.route == Gather::Route::none && gather.compared_at != kNone &&
        !stopsGradientOnPurpose(evidence, gather))
      warn({.message = "a gather cuts the gradient of the loss",
            .place = {gather.stack,
                      gather.starves
                          ? "no gradient flows back, so the layers before it do not train"
                          : "no gradient flows back, so these rows train only where they are "
                            "used ungathered",
                      Pointer::Pick::user},
            .notes = {use},
            .help = kGatherWithGradient},
           kNone);
    // If all ranks compute one loss, each has the whole gradient of its own rows.
    if (gather.route == Gather::Route::own_part && !is_one_loss)
      warn({.message = "a gather drops the gradient from the other ranks' losses",
            .place = {gather.stack,
                      "these rows go into " + ranks +
                          " different losses, and get gradient from only one of them",
                      Pointer::Pick::user},
            .notes = {use},
            .help = kGatherWithGradient},
           kNone);
  }
}

} // namespace ddplint
