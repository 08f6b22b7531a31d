#include "reducer/reducer.h"

#include "reducer/backend.h"

#include <algorithm>
#include <utility>

namespace ddplint {

using Why = Culprit::Why;
using Kind = Failure::Kind;
using Layout = GradientState::Layout;

Reducer::Reducer(RankStep &step, Id wrapper, Setting setting, ReducerState &state)
    : step_(step), wrapper_(wrapper), parameters_(step.graph.wrappers[wrapper].parameters),
      index_of_(step.graph.parameters.size(), kNone),
      find_(setting == Setting::find_unused_parameters), static_(setting == Setting::static_graph),
      state_(state) {
  for (std::size_t index = 0; index < parameters_.size() && !state.is_absent; ++index)
    index_of_[parameters_[index]] = static_cast<Id>(index);
}

ReducerState Reducer::initialState(const Wrapper &wrapper, Setting setting) {
  const std::size_t count = wrapper.parameters.size();
  ReducerState state{.recording = setting == Setting::static_graph};
  state.ready = state.skipped = state.used = std::vector<std::uint8_t>(count);
  state.expected = state.left = std::vector<int>(count);
  return state;
}

Culprit Reducer::culprit(std::size_t index, Why why, Id segment) const {
  const Id parameter = parameters_[index];
  const GradientState &gradient = step_.gradients[parameter];
  return {parameter,
          why,
          last_run_,
          last_forward_,
          segment,
          gradient.last_event,
          gradient.last_segment};
}

/// The real error names one parameter. The run is followed to its end to learn of the others.
void Reducer::raise(Kind kind, const std::optional<Culprit> &culprit) {
  if (!step_.error)
    step_.error =
        Failure{.kind = kind, .wrapper = wrapper_, .event = step_.event, .forward = last_forward_};
  if (culprit && step_.error->kind == kind && step_.error->wrapper == wrapper_)
    step_.error->culprits.push_back(*culprit);
}

void Reducer::raiseUnfinished() {
  for (std::size_t index = 0; index < parameters_.size(); ++index)
    if (!state_.ready[index])
      raise(Kind::unfinished_reduction, culprit(index, Why::absent));
}

void Reducer::exchange(Exchange::Kind kind, const char *operation, std::string payload, Id stack) {
  step_.exchanges.push_back({kind,
                             {.operation = operation,
                              .group = step_.graph.wrappers[wrapper_].group,
                              .payload = std::move(payload),
                              .stack = stack,
                              .is_async = kind == Exchange::Kind::gradients,
                              .tag = wrapper_},
                             step_.event});
}

Id Reducer::backwardStack() const {
  const Event &event = step_.execution.events[step_.event];
  if (const auto *forward = std::get_if<Forward>(&event))
    return forward->stack;
  const Id stack = std::get<Run>(event).stack;
  // A job that returns its loss has no line of its own for the backward.
  return stack == kNone && last_forward_ != kNone
             ? std::get<Forward>(step_.execution.events[last_forward_]).stack
             : stack;
}

const Buckets &Reducer::buckets() {
  const Wrapper &wrapper = step_.graph.wrappers[wrapper_];
  if (buckets_.empty())
    buckets_ = !step_.tells_buckets_apart ? singleBucket(wrapper)
               : state_.buckets == ReducerState::Buckets::rebuilt && !state_.order.empty()
                   ? rebuiltBuckets(step_.graph, wrapper, state_.order)
                   : initialBuckets(step_.graph, wrapper, find_);
  return buckets_;
}

/// Buckets go in their order, so one that is ready waits for those before it.
void Reducer::launchReadyBuckets() {
  const auto is_ready = [&](Id index) { return state_.ready[index] != 0; };
  for (const Buckets &all = buckets(); next_bucket_ < all.size(); ++next_bucket_) {
    const std::vector<Id> &bucket = all[next_bucket_];
    if (bucket.size() > ready_order_.size() || !std::ranges::all_of(bucket, is_ready))
      break;
    exchange(Exchange::Kind::gradients, "all_reduce", describeBucket(next_bucket_, all.size()),
             backwardStack());
  }
}

void Reducer::launchAllBuckets() {
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket)
    exchange(Exchange::Kind::gradients, "all_reduce", describeBucket(bucket, buckets().size()),
             backwardStack());
  waitForBuckets();
}

void Reducer::waitForBuckets() {
  step_.exchanges.push_back(
      {Exchange::Kind::wait, {.group = step_.graph.wrappers[wrapper_].group}, step_.event, kNone});
}

bool Reducer::forward(const Forward &forward) {
  if (state_.is_absent)
    return false;
  switch (forward.part) {
  case Forward::Part::whole:
    return wholeForward(forward);
  case Forward::Part::rebuild_buckets:
    rebuildBuckets(forward);
    break;
  case Forward::Part::prepare_for_backward:
    arm(forward);
    break;
  case Forward::Part::delay_all_reduce:
    if (static_ && !state_.sink_has_run)
      endRecording();
    break;
  case Forward::Part::shadow_reduction:
    launchAllBuckets();
    if (!find_ && state_.buckets == ReducerState::Buckets::initial)
      state_.buckets = ReducerState::Buckets::due;
    break;
  }
  return false;
}

bool Reducer::wholeForward(const Forward &forward) {
  if (forward.grad_enabled && !rebuildBuckets(forward))
    return false;
  if (state_.broadcasts && step_.graph.wrappers[wrapper_].broadcast_buffers &&
      !forward.buffers.empty())
    exchange(Exchange::Kind::buffers, "broadcast", forward.buffers, forward.stack);

  state_.broadcasts = forward.grad_enabled && forward.sync;
  if (forward.grad_enabled)
    last_forward_ = step_.event;
  if (state_.broadcasts)
    arm(forward);
  return find_ || (static_ && !state_.sink_has_run);
}

bool Reducer::rebuildBuckets(const Forward &forward) {
  if (state_.open) {
    raiseUnfinished();
    return false;
  }
  if (state_.buckets == ReducerState::Buckets::due) {
    exchange(Exchange::Kind::buckets, "broadcast", "", forward.stack);
    state_.buckets = ReducerState::Buckets::rebuilt;
    buckets_.clear();
  }
  return true;
}

void Reducer::arm(const Forward &forward) {
  last_forward_ = step_.event;
  state_.armed = true;
  state_.swept = false;
  state_.ready.assign(parameters_.size(), 0);
  ready_order_.clear();
  next_bucket_ = 0;
  state_.left = state_.expected;
  if (find_)
    search(forward);
}

void Reducer::search(const Forward &forward) {
  std::vector<Id> roots;
  for (const Output &output : forward.outputs)
    // A parameter that is returned bare has no grad_fn to start from.
    if (output.searched && step_.execution.nodes[output.node].parameter == kNone)
      roots.push_back(output.node);
  const llvm::BitVector found = reachableParameters(step_.execution, roots, index_of_.size());
  for (std::size_t index = 0; index < parameters_.size(); ++index)
    state_.skipped[index] = !found[parameters_[index]];
}

Why Reducer::whyLocal() const {
  if (last_forward_ == kNone)
    return Why::bypassed;
  if (!std::get<Forward>(step_.execution.events[last_forward_]).sync && !state_.armed)
    return Why::no_sync;
  return state_.recording ? Why::still_recording : Why::after_reduction;
}

void Reducer::blame(const Signal &signal) {
  if (index_of_[signal.parameter] == kNone)
    return;
  last_run_ = step_.event;
  if (signal.defined && !signal.zero)
    step_.gradients[signal.parameter].local =
        culprit(index_of_[signal.parameter], whyLocal(), signal.segment);
}

void Reducer::hook(const Signal &signal) {
  if (index_of_[signal.parameter] == kNone)
    return;
  const std::size_t index = index_of_[signal.parameter];
  state_.any_hook = true;
  if (step_.gradients[signal.parameter].layout != Layout::none && (find_ || state_.recording))
    state_.used[index] = 1;

  if (state_.recording) {
    if (!state_.sink_has_run) // After that, recording never ends and the counts are never read.
      ++state_.expected[index];
    return;
  }
  if (!state_.armed)
    return;
  if (!std::exchange(state_.swept, true))
    for (std::size_t other = 0; other < parameters_.size(); ++other)
      if (state_.skipped[other])
        mark(other, kNone);
  if (static_ && state_.left[index] == 0)
    raise(Kind::graph_changed, culprit(index, Why::surplus, signal.segment));
  else if (!static_ || --state_.left[index] == 0)
    mark(index, signal.segment);
}

void Reducer::mark(std::size_t index, Id segment) {
  if (state_.ready[index]) {
    const bool written_off = find_ && state_.skipped[index];
    raise(Kind::marked_twice,
          culprit(index, written_off ? Why::written_off : Why::repeated, segment));
    return;
  }
  state_.ready[index] = 1;
  state_.open = true;
  checkGradient(index, find_);
  ready_order_.push_back(static_cast<Id>(index));
  launchReadyBuckets();
  if (ready_order_.size() < parameters_.size())
    return;
  average();
  finish_at_depth_ = depth_;
  if (!find_ && state_.buckets == ReducerState::Buckets::initial) {
    state_.buckets = ReducerState::Buckets::due;
    if (step_.tells_buckets_apart && state_.order.empty())
      state_.order = ready_order_;
  }
}

void Reducer::checkGradient(std::size_t index, bool check_used) {
  const bool sparse = step_.graph.parameters[parameters_[index]].sparse;
  const Layout layout = step_.gradients[parameters_[index]].layout;
  if (sparse && layout == Layout::sparse &&
      isNccl(step_.graph, step_.graph.wrappers[wrapper_].group)) {
    raise(Kind::rejected_call, culprit(index, Why::wrong_layout));
    if (step_.error && step_.error->kind == Kind::rejected_call)
      step_.error->rejection = Rejection::sparse_tensor;
  } else if (layout == Layout::none && sparse)
    raise(Kind::undefined_gradient, culprit(index, Why::absent));
  else if (layout == Layout::none && check_used && state_.used[index])
    raise(Kind::undefined_gradient, culprit(index, Why::cleared));
  else if (layout != Layout::none && sparse != (layout == Layout::sparse))
    raise(Kind::gradient_layout, culprit(index, Why::wrong_layout));
}

void Reducer::average() {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    GradientState &gradient = step_.gradients[parameters_[index]];
    if (state_.used[index] || !(find_ || static_)) {
      step_.used.set(parameters_[index]);
      if (gradient.layout == Layout::none)
        gradient.layout = Layout::dense;
    } else if (gradient.local) {
      Culprit kept = *gradient.local;
      kept.why = kept.why == Why::assigned ? Why::assigned : Why::recorded_unused;
      step_.unaveraged_if_unused.push_back(kept);
    }
    gradient.local.reset();
  }
}

void Reducer::sink() {
  if (static_ && !state_.sink_has_run && end_recording_at_depth_ == 0)
    end_recording_at_depth_ = depth_;
}

void Reducer::endRecording() {
  state_.sink_has_run = true;
  last_run_ = step_.event;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    state_.skipped[index] = state_.expected[index] == 0;
    checkGradient(index, true);
  }
  if (!state_.armed)
    raise(Kind::internal_assert, std::nullopt);
  launchAllBuckets();
  average();
  state_.armed = false;
  state_.recording = !state_.any_hook;
}

void Reducer::endRun() {
  if (finish_at_depth_ == depth_) {
    finish_at_depth_ = 0;
    waitForBuckets();
    state_.armed = state_.open = false;
    if (!static_)
      state_.used.assign(parameters_.size(), 0);
  }
  if (end_recording_at_depth_ == depth_) {
    end_recording_at_depth_ = 0;
    endRecording();
  }
  --depth_;
}

void Reducer::endStep() {
  if (state_.open && !step_.error)
    raiseUnfinished();
  // Forget what cannot matter any more, so that the search sees equal states as equal.
  state_.ready.assign(parameters_.size(), 0);
  if (!state_.armed) {
    state_.swept = false;
    state_.left.assign(parameters_.size(), 0);
    if (find_)
      state_.skipped.assign(parameters_.size(), 0);
  }
}

} // namespace ddplint
