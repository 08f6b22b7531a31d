#include "torchscript/scenarios.h"

#include "torchscript/sharing.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>

#include <set>

namespace ddplint::torchscript {
namespace {

/// The reducer model tries pairs of runs, so their number must stay moderate.
constexpr std::size_t kMostRuns = 4096;

class Picker {
public:
  Picker(Trace &trace, const std::vector<Condition> &presences)
      : conditions_(trace.conditions), relevant_(conditions_.support(presences)),
        varying_(relevant_.size()), configuring_(relevant_.size()), assumed_(relevant_.size()),
        usual_(relevant_.size()) {
    for (const Condition presence : presences)
      if (presence != kAlways && presence != kNever)
        presences_.insert(presence);
    for (std::size_t index = 0; index < conditions_.questions.size(); ++index) {
      const Question &question = conditions_.questions[index];
      usual_[index] = question.usual.value_or(question.configures());
      if (relevant_[index])
        (question.varies() ? varying_ : question.configures() ? configuring_ : assumed_).set(index);
    }
    possible_ = conjoin(trace.requirements);
  }

  Scenarios pick() {
    Scenarios scenarios{relevant_};
    llvm::SetVector<Condition> scopes;
    for (const Answers &answers : spread(possible_, configuring_, usual_))
      scopes.insert(conditions_.both(possible_, fixed(answers, configuring_)));
    for (const Condition scope : scopes)
      scenarios.configurations.push_back(explore(scope));
    return scenarios;
  }

private:
  /// Forgets each irrelevant question after its last mention, which keeps the result small.
  Condition conjoin(const std::vector<Condition> &requirements) {
    Condition all = kAlways;
    std::vector<std::vector<unsigned>> last_in(requirements.size());
    Answers later = relevant_;
    for (std::size_t index = requirements.size(); index-- > 0;) {
      const Answers own = conditions_.support(requirements[index]).reset(later);
      for (const unsigned question : own.set_bits())
        last_in[index].push_back(question);
      later |= own;
    }
    Answers forgotten(relevant_.size());
    for (std::size_t index = 0; index < requirements.size(); ++index) {
      for (const unsigned question : last_in[index])
        forgotten.set(question);
      all = conditions_.exists(conditions_.both(all, requirements[index]), forgotten);
    }
    return all;
  }

  Condition fixed(const Answers &answers, const Answers &questions) {
    Condition all = kAlways;
    for (const unsigned question : questions.set_bits())
      all =
          conditions_.both(all, conditions_.answered(static_cast<Id>(question), answers[question]));
    return all;
  }

  /// Narrows `scope` unless that would leave nothing.
  bool prefer(Condition &scope, Condition wanted) {
    const Condition narrowed = conditions_.both(scope, wanted);
    if (narrowed != kNever)
      scope = narrowed;
    return narrowed != kNever;
  }

  void add(std::vector<Answers> &runs, Condition goal, const Answers &near) {
    const std::optional<Answers> answers = conditions_.solve(goal, near);
    if (!answers || llvm::is_contained(runs, *answers))
      return;
    if (++count_ > kMostRuns)
      throw TooComplex("too many different sets of parameters can get gradient");
    runs.push_back(*answers);
  }

  /// For each question that can have its other outcome, the least change that gives it.
  std::vector<Flips> flipEach(Condition scope, const Answers &questions, const Answers &baseline) {
    std::vector<Flips> changes;
    std::set<Flips> seen;
    for (const unsigned question : questions.set_bits()) {
      const Condition meaning = conditions_.questions[question].meaning;
      const Condition goal = conditions_.holds(meaning, baseline)
                                 ? conditions_.without(scope, meaning)
                                 : conditions_.both(scope, meaning);
      Flips flips;
      if (std::optional<Answers> answers = conditions_.solve(goal, baseline))
        for (const unsigned changed : (*answers ^= baseline).set_bits())
          flips.push_back(changed);
      if (!flips.empty() && seen.insert(flips).second)
        changes.push_back(std::move(flips));
    }
    return changes;
  }

  /// A baseline in which most parameters are present; each of `questions` flipped; all low; all
  /// high; and for each parameter a run with it and one without, if none so far is.
  std::vector<Answers> spread(Condition scope, const Answers &questions, const Answers &near) {
    std::vector<Answers> runs;
    Condition fullest = scope;
    for (const Condition presence : presences_)
      prefer(fullest, presence);
    add(runs, fullest, near);
    if (runs.empty() || questions.none())
      return runs;
    const Answers baseline = runs.front();
    for (const Flips &flips : shareRuns(conditions_, presences_.getArrayRef(), scope, baseline,
                                        flipEach(scope, questions, baseline)))
      add(runs, scope, flipped(baseline, flips));
    add(runs, scope, Answers(baseline) |= questions);
    add(runs, scope, Answers(baseline).reset(questions));
    cover(runs, scope, baseline);
    return runs;
  }

  void cover(std::vector<Answers> &runs, Condition scope, const Answers &near) {
    for (const Condition presence : presences_)
      for (const Condition goal : {conditions_.negate(presence), presence})
        if (llvm::none_of(runs, [&](const Answers &run) { return conditions_.holds(goal, run); }))
          add(runs, conditions_.both(scope, goal), near);
  }

  /// The facts that are usual, and beyond that the ones kindest to the model.
  Answers assumeFacts(Condition scope) {
    Condition facts = conditions_.exists(scope, varying_);
    for (const unsigned question : assumed_.set_bits())
      if (const std::optional<bool> usual = conditions_.questions[question].usual)
        prefer(facts, conditions_.answered(static_cast<Id>(question), *usual));
    for (const Condition presence : presences_) {
      const Condition can_lack = conditions_.exists(conditions_.without(scope, presence), varying_);
      if (!prefer(facts, conditions_.negate(can_lack)))
        prefer(facts, conditions_.exists(conditions_.both(scope, presence), varying_));
    }
    return conditions_.solve(facts, usual_).value_or(usual_);
  }

  Configuration explore(Condition scope) {
    const Answers facts = assumeFacts(scope);
    Configuration configuration{
        spread(conditions_.both(scope, fixed(facts, assumed_)), varying_, facts)};
    std::vector<Answers> all = configuration.runs;
    cover(all, scope, configuration.runs.front());
    llvm::append_range(configuration.doubts, llvm::drop_begin(all, configuration.runs.size()));
    return configuration;
  }

  Conditions &conditions_;
  Answers relevant_, varying_, configuring_, assumed_, usual_;
  llvm::SetVector<Condition> presences_;
  Condition possible_ = kAlways;
  std::size_t count_ = 0;
};

} // namespace

Scenarios pickScenarios(Trace &trace, const std::vector<Condition> &presences) {
  return Picker(trace, presences).pick();
}

} // namespace ddplint::torchscript
