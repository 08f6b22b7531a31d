#include "flow/hooks.h"

#include "support/error.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <limits>

namespace ddplint {
namespace {

using NodeSet = llvm::BitVector;
constexpr Id kFirst = std::numeric_limits<Id>::max();

void extend(const Execution &execution, llvm::ArrayRef<Id> roots, NodeSet &reached) {
  std::vector<Id> pending(roots.begin(), roots.end());
  while (!pending.empty()) {
    const Id node = pending.back();
    pending.pop_back();
    if (reached[node])
      continue;
    reached.set(node);
    for (const Id next : execution.nodes[node].next)
      pending.push_back(next);
  }
}

std::vector<Id> sunkNodes(const Forward &forward) {
  std::vector<Id> nodes;
  for (const Output &output : forward.outputs)
    if (output.sunk)
      nodes.push_back(output.node);
  return nodes;
}

class Tracer {
public:
  Tracer(const Execution &execution, llvm::ArrayRef<const Forward *> sinks,
         llvm::ArrayRef<Id> watched)
      : execution_(execution), sinks_(sinks), watched_(watched) {}

  void trace(const Run &run, bool from_zeros = false) {
    NodeSet defined(execution_.nodes.size());
    extend(execution_, run.roots, defined);
    NodeSet reached = defined;
    signals.push_back({.kind = Signal::Kind::run_begins});
    followSinks(run, reached);
    if (run.kind == Run::Kind::backward)
      fire(run, reached, defined, from_zeros ? defined : zeroedNodes(run, defined));
    signals.push_back({.kind = Signal::Kind::run_ends});
  }

  std::vector<Signal> signals;

private:
  /// Something that happens when autograd gets to the node `at`.
  struct Action {
    Id at = kNone;
    Id accumulator = kNone;
    const Run *inner = nullptr;
    bool is_observed = true;
    Id watched = kNone;
  };

  /// A segment that never ran is made up anew in each run that reaches it, its own included.
  void traceUnobserved(const Run &inner) {
    if (llvm::is_contained(open_segments_, inner.segment))
      throw InputError("the graph is damaged: a segment's backward leads back to that segment");
    open_segments_.push_back(inner.segment);
    trace(inner);
    open_segments_.pop_back();
  }

  void followSinks(const Run &run, NodeSet &reached) {
    // A later forward may have been given an earlier one's output, never the reverse.
    for (const Forward *forward : llvm::reverse(sinks_)) {
      const std::vector<Id> outputs = sunkNodes(*forward);
      // A bare parameter is handed back as it is, so using it does not enter the sink.
      const auto enters = [&](Id node) {
        return execution_.nodes[node].parameter == kNone && reached[node];
      };
      if (llvm::none_of(outputs, enters))
        continue;
      extend(execution_, outputs, reached);
      if (!run.restricted || leadsToInput(run, outputs))
        signals.push_back({.kind = Signal::Kind::sink, .wrapper = forward->wrapper});
    }
  }

  bool leadsToInput(const Run &run, llvm::ArrayRef<Id> outputs) const {
    NodeSet behind(execution_.nodes.size());
    for (const Id output : outputs)
      extend(execution_, execution_.nodes[output].next, behind);
    return llvm::any_of(run.inputs, [&](Id input) { return behind.test(input); });
  }

  /// Segments that only the sink reaches were never run, but DDP would run them on zeros.
  std::vector<Run> unobservedRuns(const NodeSet &reached, NodeSet &defined) const {
    std::vector<Run> runs;
    if (reached == defined)
      return runs;
    for (const Segment &segment : execution_.segments)
      if (reached[segment.node] && !defined[segment.node])
        runs.push_back({.roots = segment.captured, .segment = segment.node});
    for (const Run &run : runs)
      extend(execution_, {run.segment}, defined);
    return runs;
  }

  /// The nodes to which `run` passes gradient only by way of a multiplication by 0.
  NodeSet zeroedNodes(const Run &run, NodeSet defined) const {
    if (execution_.zeroing.empty())
      return NodeSet(defined.size());
    NodeSet live(defined.size());
    for (const Id node : execution_.zeroing)
      live.set(node); // The walk stops at what it takes for visited.
    extend(execution_, run.roots, live);
    defined.reset(live);
    return defined;
  }

  void fire(const Run &run, const NodeSet &reached, NodeSet defined, const NodeSet &zeroed) {
    const std::vector<Run> unobserved = unobservedRuns(reached, defined);
    std::vector<Action> actions;
    for (const Id node : watched_)
      if (reached[node] && execution_.nodes[node].parameter == kNone)
        actions.push_back({.at = node, .watched = node});
    for (const auto *runs : {&run.inner, &unobserved})
      for (const Run &inner : *runs)
        actions.push_back(
            {.at = inner.segment, .inner = &inner, .is_observed = runs == &run.inner});

    // An accumulator runs as soon as the last node that feeds it has.
    llvm::DenseMap<Id, Id> last_feeder;
    for (const unsigned index : reached.set_bits()) {
      const auto node = static_cast<Id>(index);
      if (execution_.nodes[node].parameter != kNone)
        last_feeder.try_emplace(node, kFirst);
      for (const Id next : execution_.nodes[node].next)
        if (execution_.nodes[next].parameter != kNone) {
          Id &feeder = last_feeder.try_emplace(next, kFirst).first->second;
          feeder = std::min(feeder, node);
        }
    }
    const llvm::DenseSet<Id> inputs(run.inputs.begin(), run.inputs.end());
    for (const auto &[accumulator, feeder] : last_feeder)
      if (!run.restricted || inputs.contains(accumulator))
        actions.push_back({.at = feeder, .accumulator = accumulator});
    llvm::stable_sort(actions, [](const Action &a, const Action &b) {
      return a.at != b.at ? a.at > b.at : a.accumulator < b.accumulator;
    });

    const llvm::DenseSet<Id> undefined(run.undefined.begin(), run.undefined.end());
    for (const Action &action : actions) {
      if (action.watched != kNone) {
        signals.push_back({.kind = Signal::Kind::node, .node = action.watched});
        continue;
      }
      if (action.inner != nullptr) {
        const bool from_zeros = action.at != kNone && zeroed[action.at];
        action.is_observed ? trace(*action.inner, from_zeros) : traceUnobserved(*action.inner);
        continue;
      }
      const Id parameter = execution_.nodes[action.accumulator].parameter;
      if (llvm::is_contained(watched_, action.accumulator))
        signals.push_back({.kind = Signal::Kind::node, .node = action.accumulator});
      signals.push_back({.parameter = parameter,
                         .defined = defined[action.accumulator] && !undefined.contains(parameter),
                         .sparse = llvm::is_contained(run.sparse, parameter),
                         .zero = zeroed[action.accumulator],
                         .segment = run.segment});
    }
  }

  const Execution &execution_;
  llvm::ArrayRef<const Forward *> sinks_;
  llvm::ArrayRef<Id> watched_;
  std::vector<Id> open_segments_;
};

} // namespace

std::vector<Signal> traceRun(const Execution &execution, const Run &run,
                             llvm::ArrayRef<const Forward *> sinks, llvm::ArrayRef<Id> watched) {
  Tracer tracer(execution, sinks, watched);
  tracer.trace(run);
  return std::move(tracer.signals);
}

llvm::BitVector reachableParameters(const Execution &execution, llvm::ArrayRef<Id> roots,
                                    std::size_t parameters) {
  NodeSet nodes(execution.nodes.size());
  extend(execution, roots, nodes);
  llvm::BitVector reached(parameters);
  for (const unsigned node : nodes.set_bits())
    if (execution.nodes[node].parameter != kNone)
      reached.set(execution.nodes[node].parameter);
  return reached;
}

} // namespace ddplint
