#include "reducer/rank.h"

#include "reducer/backend.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

using Layout = GradientState::Layout;

Setting settingOf(const Wrapper &wrapper, Setting judged) {
  return wrapper.follows_setting ? judged : wrapper.setting;
}

/// The node inside which a backward issued this event, or kNone.
Id nodeOf(const Event &event) {
  if (const auto *collective = std::get_if<Collective>(&event))
    return collective->node;
  const auto *wait = std::get_if<Wait>(&event);
  return wait != nullptr ? wait->node : kNone;
}

class Rank {
public:
  Rank(const Graph &graph, Setting setting, RankState &state, const Execution &execution,
       bool tells_buckets_apart)
      : step_{.graph = graph,
              .execution = execution,
              .gradients = std::vector<GradientState>(graph.parameters.size()),
              .used = llvm::BitVector(graph.parameters.size()),
              .tells_buckets_apart = tells_buckets_apart} {
    for (std::size_t id = 0; id < graph.wrappers.size(); ++id)
      reducers_.emplace_back(step_, id, settingOf(graph.wrappers[id], setting), state[id]);
  }

  void play(StepResult &result) {
    for (const Event &event : step_.execution.events) {
      if (step_.event >= issued_in_backward_)
        std::visit([&](const auto &each) { handle(each); }, event);
      if (step_.error)
        break;
      ++step_.event;
    }
    for (Reducer &reducer : reducers_)
      reducer.endStep();
    // Nothing says that a tensor outside the model is trained, unless an optimizer has it.
    for (std::size_t parameter = 0; parameter < step_.gradients.size(); ++parameter)
      if (!step_.execution.explicit_updates &&
          step_.graph.parameters[parameter].owner != Parameter::Owner::outside)
        consume(parameter);
    result.exchanges = std::move(step_.exchanges);
    result.error = std::move(step_.error);
    result.unaveraged = std::move(unaveraged_);
    result.unaveraged_if_unused = std::move(step_.unaveraged_if_unused);
    result.used = std::move(step_.used);
  }

private:
  void consume(Id parameter) {
    if (const auto local = std::exchange(step_.gradients[parameter].local, std::nullopt);
        local && !step_.graph.parameters[parameter].is_shard && usesDdp(step_.graph))
      unaveraged_.push_back(*local);
  }

  void handle(const Forward &forward) {
    if (reducers_[forward.wrapper].forward(forward))
      sinks_.push_back(&forward);
  }

  void handle(const Run &run) {
    // What a backward issues is recorded after its run, and belongs between its hooks.
    const std::vector<Event> &events = step_.execution.events;
    std::vector<Id> watched;
    for (std::size_t next = step_.event + 1; next < events.size() && nodeOf(events[next]) != kNone;
         ++next)
      watched.push_back(nodeOf(events[next]));
    const Id first = issued_in_backward_ = step_.event + 1;
    llvm::DenseSet<Id> has_run;
    for (const Signal &signal : traceRun(step_.execution, run, sinks_, watched)) {
      if (signal.kind == Signal::Kind::node) {
        has_run.insert(signal.node);
        for (Id &next = issued_in_backward_;
             next - first < std::ssize(watched) && has_run.contains(watched[next - first]); ++next)
          if (const auto *collective = std::get_if<Collective>(&events[next]))
            issue(*collective, next);
          else
            handle(std::get<Wait>(events[next]));
      } else if (signal.kind == Signal::Kind::hook)
        hook(signal);
      else if (signal.kind == Signal::Kind::sink)
        reducers_[signal.wrapper].sink();
      else
        for (Reducer &reducer : reducers_)
          signal.kind == Signal::Kind::run_begins ? reducer.beginRun() : reducer.endRun();
    }
  }

  void hook(const Signal &signal) {
    GradientState &gradient = step_.gradients[signal.parameter];
    if (signal.defined) {
      gradient.layout = std::max(gradient.layout, signal.sparse ? Layout::sparse : Layout::dense);
      if (!gradient.local && !signal.zero)
        gradient.local = Culprit{signal.parameter, Culprit::Why::unregistered, step_.event};
    }
    // Where two wrappers hold a parameter, one's average must not be undone by the other's hook.
    for (Reducer &reducer : reducers_)
      reducer.blame(signal);
    for (Reducer &reducer : reducers_)
      reducer.hook(signal);
    gradient.last_event = step_.event;
    gradient.last_segment = signal.segment;
  }

  void handle(const Collective &collective) { issue(collective, step_.event); }

  void issue(const Collective &collective, Id event) {
    reject(rejectionOf(step_.graph, collective), event);
    step_.exchanges.push_back({Exchange::Kind::recorded, collective, event});
  }

  void handle(const Wait &wait) {
    step_.exchanges.push_back(
        {.kind = Exchange::Kind::wait, .event = step_.event, .since = wait.since});
  }

  void handle(const GpuUse &use) { reject(rejectionOf(step_.graph.world, use), step_.event); }

  void handle(const Raise &) { reject(Rejection::raised, step_.event); }

  void reject(Rejection rejection, Id event) {
    if (rejection != Rejection::none && !step_.error)
      step_.error =
          Failure{.kind = Failure::Kind::rejected_call, .event = event, .rejection = rejection};
  }

  void handle(const GradientWrite &write) {
    for (const Id parameter : write.parameters) {
      GradientState &gradient = step_.gradients[parameter];
      gradient.local.reset();
      if (write.value == GradientWrite::Value::local)
        gradient.local = Culprit{parameter, Culprit::Why::assigned, step_.event};
      if (write.value == GradientWrite::Value::none)
        gradient.layout = Layout::none;
      else if (gradient.layout == Layout::none)
        gradient.layout = Layout::dense;
    }
  }

  void handle(const Update &update) {
    for (const Id parameter : update.parameters)
      consume(parameter);
  }

  /// Its effect is in the graph already: the parameter has another accumulator, or no edge.
  void handle(const ParameterChange &) {}

  void handle(const JoinEdge &edge) {
    step_.exchanges.push_back(
        {.kind = edge.enter ? Exchange::Kind::join_begins : Exchange::Kind::join_ends,
         .call = {.operation = "Join", .stack = edge.stack},
         .event = step_.event});
    if (!edge.enter)
      for (Reducer &reducer : reducers_)
        reducer.endJoin();
  }

  RankStep step_;
  std::vector<Reducer> reducers_;
  std::vector<const Forward *> sinks_;
  std::vector<Culprit> unaveraged_;
  Id issued_in_backward_ = 0; ///< The events before this one were handled with their run.
};

} // namespace

RankState initialRankState(const Graph &graph, Setting setting, Id rank) {
  RankState state;
  for (const Wrapper &wrapper : graph.wrappers) {
    state.push_back(Reducer::initialState(wrapper, settingOf(wrapper, setting)));
    state.back().is_absent = wrapper.python_reducer || wrapper.strategy != Strategy::ddp ||
                             !llvm::is_contained(membersOf(graph, wrapper.group), rank);
  }
  return state;
}

StepResult runStep(const Graph &graph, Setting setting, RankState state, const Execution &execution,
                   bool tells_buckets_apart) {
  StepResult result{.after = std::move(state)};
  Rank(graph, setting, result.after, execution, tells_buckets_apart).play(result);
  return result;
}

} // namespace ddplint
