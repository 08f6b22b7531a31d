#include "rules/strategies.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace ddplint {

const Wrapper &wrapperOf(const Graph &graph, Id parameter) {
  const auto found = llvm::find_if(graph.wrappers, [&](const Wrapper &wrapper) {
    return llvm::is_contained(wrapper.parameters, parameter);
  });
  return found != graph.wrappers.end() ? *found : graph.wrappers.front();
}

const char *libraryOf(Strategy strategy) {
  static constexpr std::array kLibraries{"DDP",       "FSDP",      "FSDP",      "DeepSpeed",
                                         "DeepSpeed", "DeepSpeed", "DeepSpeed", "the script"};
  return kLibraries.at(static_cast<std::size_t>(strategy));
}

bool gathersParameters(Strategy strategy) {
  return strategy == Strategy::fsdp1 || strategy == Strategy::fsdp2 || strategy == Strategy::zero3;
}

std::string describeCarried(const Graph &graph, const Collective &call) {
  if (call.carries.empty())
    return "";
  const std::string &first = graph.parameters[call.carries.front().parameter].name;
  llvm::StringRef owner = first;
  const auto is_inside = [&](const Portion &portion) {
    const std::string &name = graph.parameters[portion.parameter].name;
    return name == owner || name.starts_with(owner.str() + '.');
  };
  while (!owner.empty() && !llvm::all_of(call.carries, is_inside))
    owner = owner.contains('.') ? owner.rsplit('.').first : "";
  if (!owner.empty())
    return ", for `" + owner.str() + "`";
  return ", for `" + first + "` and " + std::to_string(call.carries.size() - 1) + " more";
}

std::string adviseOnOneSidedUse(Strategy strategy, Culprit::Why why) {
  std::string together =
      "make the choice alike on every rank, from a shared seed or a broadcast; or call the module "
      "on every rank, and multiply the result by 0 where it is not wanted";
  if (strategy == Strategy::by_hand)
    return "reduce the same parameters in the same order on every rank, and give one whose "
           "gradient is None a gradient of zeros first";
  if (strategy == Strategy::zero3)
    return together + "; or make the module that chooses a leaf, with "
                      "deepspeed.utils.set_z3_leaf_modules";
  if (why == Culprit::Why::misplaced)
    return "call the modules in the same order, and equally often, on every rank";
  if (strategy == Strategy::fsdp1)
    return together + "; or wrap it only as a part of a module that every rank calls";
  if (strategy != Strategy::fsdp2)
    return together;
  if (why == Culprit::Why::gathered_by_some)
    return together + "; or shard it only as a part of a module that every rank calls, and call "
                      "set_reduce_scatter_unused_params(True) on the model";
  return "call set_reduce_scatter_unused_params(True) on the sharded model; or " + together;
}

} // namespace ddplint
