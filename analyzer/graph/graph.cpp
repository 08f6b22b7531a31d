#include "graph/graph.h"

namespace ddplint {

const char *name(Setting setting) {
  static constexpr std::array kNames{"default", "find_unused_parameters", "static_graph"};
  return kNames.at(static_cast<std::size_t>(setting));
}

const char *name(Choice::Source source) {
  static constexpr std::array kNames{"configuration", "rank", "step", "chance", "data", "exchange"};
  return kNames.at(static_cast<std::size_t>(source));
}

const char *name(Choice::Evidence evidence) {
  static constexpr std::array kNames{"proven", "observed", "steered", "invented", "forced"};
  return kNames.at(static_cast<std::size_t>(evidence));
}

const Frame *siteOf(const Graph &graph, Id stack) {
  if (stack == kNone || graph.stacks[stack].empty())
    return nullptr;
  return &graph.frames[graph.stacks[stack].front()];
}

} // namespace ddplint
