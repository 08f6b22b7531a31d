// The questions that rules ask about a job, answered once for all of them.
#pragma once

#include "rules/conditions.h"

#include <llvm/ADT/StringMap.h>

#include <map>

namespace ddplint {

/// Why a parameter's hook does not fire, from the cause that explains most to the least.
struct Absence {
  enum class Kind : std::uint8_t {
    none,     ///< The symptom is not about a hook that fails to fire.
    replaced, ///< Cast or replaced after the wrap.
    frozen,   ///< Frozen after the wrap.
    conditional,
    checkpoint,
    output, ///< It reaches only outputs that the loss ignores.
    cut,
    dropped, ///< It is used, and the result is not.
    unread,
  };
  Kind kind = Kind::none;
  Id stack = kNone; ///< The line at fault; kNone for `conditional` and where none is known.
  Id read = kNone;  ///< The stack of its first use.
  const ParameterChange *change = nullptr;
  const Cut *cut = nullptr;
  const Forward *forward = nullptr;
  const Output *output = nullptr;
  const Attribute *attribute = nullptr; ///< For `unread`: what has the guard or the definition.
  const Attribute *group = nullptr;     ///< The outermost module that is unused as a whole.
  Id block = kNone; ///< For `dropped`: the last line of a run of layers that are all dropped.

  /// The unused parts of one module are one mistake, wherever each is defined or dropped.
  /// So are the layers of one block.
  Id mergeAt() const {
    if (block != kNone)
      return block;
    return group != nullptr && stack != group->guard ? group->defined_at : kNone;
  }
};

class Evidence {
public:
  explicit Evidence(const Analysis &analysis);

  const Analysis &analysis;
  const Graph &graph;
  ConditionFinder conditions;

  const Absence &absence(const Symptom &symptom);
  /// The parameters that never train under `setting`, although the job runs.
  std::vector<Id> untrained(Setting setting) const;

  /// The execution in which the symptom shows.
  const Execution &execution(const Symptom &symptom) const;
  /// The event at `index` of that execution, if it is a `T`.
  template <class T> const T *event(const Symptom &symptom, Id index) const {
    return index == kNone ? nullptr : std::get_if<T>(&execution(symptom).events[index]);
  }
  /// The line that ran the culprit's backward, or else the forward before it.
  Id backwardStack(const Symptom &symptom) const;
  Id segmentStack(const Symptom &symptom, Id node) const;
  /// The output of the culprit's forward that leads to it and satisfies `wanted`.
  const Output *outputReaching(const Symptom &symptom, bool (*wanted)(const Output &));
  /// For a failure that comes from DDP not seeing an output: that output.
  const Output *hiddenOutput(const Symptom &symptom);
  /// The `autograd.grad` whose roots lead to the culprit, if its step has one.
  const Run *derivativeAfterUse(const Symptom &symptom);
  /// Whether the culprit fired in two runs of one backward, one of them a checkpoint's.
  bool isCheckpointReuse(const Symptom &symptom) const;
  /// Whether it is only the number of its hooks that upsets static_graph.
  bool onlyCountVaries(const Symptom &symptom) const;

  /// How the user's framework spells `setting`, if it has the flag and the job runs with it.
  std::optional<std::string> workingFlag(const Symptom &symptom, Setting setting) const;

  /// The parameters whose hooks fire in an execution's last backward.
  const llvm::BitVector &firedLast(Id execution);
  /// The parameter's first use in `execution`.
  const Read *read(const Execution &execution, Id parameter);
  const Attribute *attribute(llvm::StringRef name) const;
  /// The first change of one of these kinds to the parameter, in any step.
  const ParameterChange *change(Id parameter, std::initializer_list<ParameterChange::Kind>) const;

private:
  Absence classify(const Execution &execution, Id parameter, bool ever_fires);
  const std::vector<Absence> &losses(const Execution &execution);
  void locateUnread(Id parameter, Absence &absence);
  Id droppedBlock(const Execution &execution, const Read &read);

  llvm::StringMap<const Attribute *> attributes_;
  /// For each module, whether any of its parameters ever gets a gradient, and whether any is
  /// frozen.
  llvm::StringMap<std::pair<bool, bool>> modules_;
  std::vector<std::vector<const ParameterChange *>> changes_;
  std::map<std::pair<const Execution *, Id>, Absence> absences_;
  std::map<const Execution *, std::vector<Absence>> losses_;
  std::map<const Execution *, std::vector<const Read *>> reads_;
  std::map<const Output *, llvm::BitVector> behind_outputs_;
  std::map<const Run *, llvm::BitVector> behind_runs_;
  std::map<Id, llvm::BitVector> fired_last_;
};

} // namespace ddplint
