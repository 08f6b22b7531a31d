#include "rules/conditions.h"
#include "rules/evidence.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {

std::optional<Diagnosis> conditionalParameter(Evidence &evidence, const Symptom &symptom) {
  if (symptom.failure == nullptr || evidence.absence(symptom).kind != Absence::Kind::conditional ||
      evidence.onlyCountVaries(symptom))
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Usage &usage = evidence.analysis.usage;

  std::vector<Id> absent;
  std::vector<Id> present;
  Id use = kNone;
  const Trust trust = usage.trust[symptom.failure->step()];
  for (std::size_t step = 0; step < graph.steps.size(); ++step) {
    if (usage.trust[step] > trust || graph.steps[step].closing)
      continue;
    const Id execution = graph.steps[step].execution;
    const bool fires = usage.fired[execution][symptom.parameter()];
    (fires ? present : absent).push_back(static_cast<Id>(step));
    if (fires && use == kNone)
      if (const Read *read = evidence.read(graph.executions[execution], symptom.parameter()))
        use = read->stack;
  }
  const bool within_step = absent.empty();
  if (within_step) { // Under accumulation, DDP reduces a step's last backward.
    const auto lacks = [&](Id step) {
      return !evidence.firedLast(graph.steps[step].execution)[symptom.parameter()];
    };
    if (lacks(symptom.failure->step()) && !llvm::all_of(present, lacks)) {
      llvm::copy_if(present, std::back_inserter(absent), lacks);
      llvm::erase_if(present, lacks);
    } else {
      absent.push_back(symptom.failure->step());
    }
  }

  const Condition condition = evidence.conditions.find(absent, present, use);
  Diagnosis diagnosis{
      .message = within_step
                     ? "{} [is|are] missing from a backward that DDP reduces"
                     : "{} [receives|receive] a gradient in some steps or on some ranks only",
      .place = {condition.branch != kNone ? condition.branch : use, describe(condition)},
      .notes = sourceNotes(graph, condition),
      .help =
          "keep them in the graph on every path, such as by adding p.flatten()[:0].sum() to the "
          "output"};
  if (const auto flag = evidence.workingFlag(symptom, Setting::find_unused_parameters))
    diagnosis.help = "pass " + *flag + ", or " + diagnosis.help;
  if (const Run *derivative = evidence.derivativeAfterUse(symptom))
    diagnosis.notes.push_back(
        {derivative->stack, "the derivative taken here does not depend on them"});
  diagnosis.notes.push_back({use, "used here"});
  if (within_step || condition.branch == kNone)
    diagnosis.notes.push_back(
        statement("this backward lacks them", evidence.backwardStack(symptom)));
  return diagnosis;
}

} // namespace ddplint
