#include "graph/validate.h"

#include "graph/gaps.h"
#include "graph/training_fields.h"
#include "support/error.h"

#include <llvm/ADT/STLExtras.h>

#include <limits>

namespace ddplint {
namespace {

class IdChecker {
public:
  explicit IdChecker(const Graph &graph) : graph_(graph) {}

  template <class T> void operator()(Field field, const T &value) {
    if constexpr (std::is_same_v<T, Id>) {
      field.table == Table::none ? checkRange(field, value) : check(field, value);
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      checkRange(field, value);
    } else if constexpr (std::is_same_v<T, Event>) {
      std::visit([&](const auto &event) { fields(event, *this); }, value);
    } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::optional<int>> ||
                         !std::is_class_v<T>) {
    } else if constexpr (requires { value.begin(); }) {
      for (const auto &item : value)
        (*this)(field, item);
    } else {
      if constexpr (std::is_same_v<T, Execution>)
        nodes_ = value.nodes.size();
      fields(value, *this);
    }
  }

private:
  /// Lines, counts and states. Later stages take differences of them, and add one.
  template <class T> static void checkRange(Field field, T number) {
    if (number < kNone || number == std::numeric_limits<T>::max())
      throw InputError("the graph is damaged: `" + std::string(field.name) + "` is out of range");
  }

  void check(Field field, Id id) const {
    const std::array sizes{std::size_t{0},           graph_.files.size(),
                           graph_.frames.size(),     graph_.stacks.size(),
                           graph_.parameters.size(), graph_.wrappers.size(),
                           graph_.executions.size(), nodes_,
                           graph_.steps.size(),      graph_.replicas.pieces.size(),
                           graph_.world.ranks.size()};
    if (field.optional && id == kNone)
      return;
    if (id < 0 || static_cast<std::size_t>(id) >= sizes.at(static_cast<std::size_t>(field.table)))
      throw InputError("the graph is damaged: `" + std::string(field.name) + "` refers to entry " +
                       std::to_string(id) + ", which does not exist");
  }

  const Graph &graph_;
  std::size_t nodes_ = 0;
};

} // namespace

void validate(const Graph &graph) {
  IdChecker checker(graph);
  fields(graph, checker);
  if (graph.wrappers.empty())
    throw InputError("the graph is damaged: it has no wrapper");
  // A front end that gave up at once has no step to show.
  const bool gave_up = !limitsOf(graph).empty();
  if (graph.starts.empty() && !gave_up)
    throw InputError("the graph is damaged: it has no start");
  const World &world = graph.world;
  if (world.ranks.size() < 2 || world.ranks_per_node < 1 ||
      llvm::any_of(graph.starts,
                   [&](const auto &start) { return start.size() != world.ranks.size(); }))
    throw InputError("the graph is damaged: its starts do not fit its ranks");
  for (const Trail &trail : graph.replicas.trails)
    if (trail.steps.size() != world.ranks.size() || trail.values.size() != world.ranks.size())
      throw InputError("the graph is damaged: a trail does not fit its ranks");
  for (const auto &start : graph.starts)
    for (const Id state : start)
      if (!gave_up &&
          llvm::none_of(graph.steps, [&](const Step &step) { return step.before == state; }))
        throw InputError("the graph is damaged: no step leaves its start");
}

} // namespace ddplint
