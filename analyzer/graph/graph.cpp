#include "graph/graph.h"

#include <algorithm>
#include <numeric>

namespace ddplint {

const char *name(Setting setting) {
  static constexpr std::array kNames{"default", "find_unused_parameters", "static_graph"};
  return kNames.at(static_cast<std::size_t>(setting));
}

const char *name(Choice::Source source) {
  static constexpr std::array kNames{"configuration", "rank",  "step",    "chance",
                                     "data",          "clock", "exchange"};
  return kNames.at(static_cast<std::size_t>(source));
}

const char *name(Choice::Evidence evidence) {
  static constexpr std::array kNames{"proven", "observed", "steered", "invented", "forced"};
  return kNames.at(static_cast<std::size_t>(evidence));
}

const char *name(Strategy strategy) {
  static constexpr std::array kNames{"ddp",   "fsdp1", "fsdp2", "zero0",
                                     "zero1", "zero2", "zero3", "by_hand"};
  return kNames.at(static_cast<std::size_t>(strategy));
}

bool usesDdp(const Graph &graph) {
  return std::ranges::any_of(graph.wrappers,
                             [](const Wrapper &each) { return each.strategy == Strategy::ddp; });
}

Strategy strategyOf(const Graph &graph) {
  return usesDdp(graph) ? Strategy::ddp : graph.wrappers.front().strategy;
}

const Group *findGroup(const Graph &graph, const std::string &id) {
  const auto found = std::ranges::find(graph.groups, id, &Group::id);
  return found == graph.groups.end() ? nullptr : &*found;
}

std::vector<Id> membersOf(const Graph &graph, const std::string &group) {
  if (const Group *found = findGroup(graph, group))
    return found->members;
  std::vector<Id> everyone(graph.world.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return everyone;
}

const Frame *siteOf(const Graph &graph, Id stack) {
  if (stack == kNone || graph.stacks[stack].empty())
    return nullptr;
  return &graph.frames[graph.stacks[stack].front()];
}

} // namespace ddplint
