// The state machine of one wrapper's reducer on one rank. docs/ddp-model.md gives its rules.
#pragma once

#include "flow/hooks.h"
#include "reducer/buckets.h"
#include "reducer/failure.h"

#include <compare>

namespace ddplint {

/// What a reducer carries from one step to the next. Vectors are indexed as DDP indexes.
struct ReducerState {
  bool is_absent = false; ///< The wrapper belongs to other ranks, or has no reducer.
  bool armed = false;     ///< A synchronized forward has prepared it for a backward.
  bool open = false;      ///< Some parameters are marked ready, but the reduction is not over.
  bool swept = false;     ///< The skipped parameters have been marked.
  bool recording = false; ///< static_graph is counting hooks.
  bool sink_has_run = false;
  bool any_hook = false;
  bool broadcasts = true; ///< The next forward starts by broadcasting the buffers.
  enum class Buckets : std::uint8_t { initial, due, rebuilt };
  Buckets buckets = Buckets::initial;
  std::vector<std::uint8_t> ready, skipped, used;
  std::vector<int> expected, left;
  /// In which the parameters were ready in the first reduction. The rebuilt buckets follow it.
  std::vector<Id> order;

  auto operator<=>(const ReducerState &) const = default;
};

/// One parameter's `.grad` on one rank.
struct GradientState {
  enum class Layout : std::uint8_t { none, sparse, dense };
  Layout layout = Layout::none;
  std::optional<Culprit> local; ///< Set while it holds something that has not been averaged.
  Id last_event = kNone;        ///< Of the last hook.
  Id last_segment = kNone;
};

/// What the reducers of one rank share during a step.
struct RankStep {
  const Graph &graph;
  const Execution &execution;
  Id event = 0;
  std::vector<GradientState> gradients;
  std::vector<Exchange> exchanges;
  std::optional<Failure> error;
  /// Local gradients that a reduction leaves alone unless another rank has used the parameter.
  std::vector<Culprit> unaveraged_if_unused;
  llvm::BitVector used;
  /// If not, one all-reduce stands for all the buckets, since nothing can come between them.
  bool tells_buckets_apart = false;
};

class Reducer {
public:
  Reducer(RankStep &step, Id wrapper, Setting setting, ReducerState &state);

  static ReducerState initialState(const Wrapper &wrapper, Setting setting);

  /// Returns whether the outputs go through a sink.
  bool forward(const Forward &forward);
  /// Records why the gradient of `signal` would stay local if no reduction follows.
  void blame(const Signal &signal);
  void hook(const Signal &signal);
  void sink();
  void beginRun() { ++depth_; }
  void endRun();
  /// A rank that joined early has rebuilt its buckets with the others, so no rank has that left.
  void endJoin() { state_.buckets = ReducerState::Buckets::rebuilt; }
  /// An open reduction raises at the next forward, whichever step that is in.
  void endStep();

private:
  Culprit culprit(std::size_t index, Culprit::Why why, Id segment = kNone) const;
  Culprit::Why whyLocal() const;
  void raise(Failure::Kind kind, const std::optional<Culprit> &culprit);
  void raiseUnfinished();
  bool wholeForward(const Forward &forward);
  /// Returns false if it raises.
  bool rebuildBuckets(const Forward &forward);
  void arm(const Forward &forward);
  void search(const Forward &forward);
  void mark(std::size_t index, Id segment);
  void checkGradient(std::size_t index, bool check_used);
  const Buckets &buckets();
  void launchReadyBuckets();
  void launchAllBuckets();
  void waitForBuckets();
  void average();
  void endRecording();
  void exchange(Exchange::Kind kind, const char *operation, std::string payload, Id stack);
  Id backwardStack() const;

  RankStep &step_;
  Id wrapper_;
  const std::vector<Id> &parameters_;
  std::vector<Id> index_of_;
  bool find_;
  bool static_;
  ReducerState &state_;

  Buckets buckets_;
  std::size_t next_bucket_ = 0;
  std::vector<Id> ready_order_;
  int depth_ = 0;
  int finish_at_depth_ = 0; ///< The run whose end closes the reduction; 0 for none.
  int end_recording_at_depth_ = 0;
  Id last_forward_ = kNone;
  Id last_run_ = kNone;
};

} // namespace ddplint
