#include "rules/evidence.h"
#include "rules/frameworks.h"

namespace ddplint {

std::optional<Diagnosis> unusedParameter(Evidence &evidence, const Symptom &symptom) {
  const Absence &absence = evidence.absence(symptom);
  if (symptom.failure == nullptr ||
      (absence.kind != Absence::Kind::unread && absence.kind != Absence::Kind::dropped))
    return std::nullopt;

  Diagnosis diagnosis{.message = "{} never [receives|receive] a gradient",
                      .place = {absence.stack, "defined here, and never used"},
                      .help = "call .requires_grad_(False) on them before wrapping, unless they "
                              "were meant to train",
                      .merge_at = absence.mergeAt()};
  if (absence.kind == Absence::Kind::dropped) {
    diagnosis.place.text = "the result of this never reaches the loss";
    if (absence.group != nullptr)
      diagnosis.notes = {{absence.group->defined_at, "defined here", Pointer::Pick::user}};
  } else if (absence.attribute != nullptr && absence.attribute->guard == absence.stack) {
    diagnosis.place.text = "this never lets the use below run";
    diagnosis.notes = {{absence.attribute->mention, "used here"},
                       {absence.attribute->defined_at, "defined here", Pointer::Pick::user}};
  }
  if (const auto flag = evidence.workingFlag(symptom, Setting::find_unused_parameters);
      flag && isBuiltByFramework(evidence.graph.wrappers[symptom.failure->wrapper]))
    diagnosis.help += "; " + *flag + " only hides this";
  return diagnosis;
}

} // namespace ddplint
