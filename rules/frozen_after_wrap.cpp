#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> frozenAfterWrap(Evidence &evidence, const Symptom &symptom) {
  const Absence &absence = evidence.absence(symptom);
  if (symptom.failure == nullptr || absence.kind != Absence::Kind::frozen)
    return std::nullopt;
  const bool toggles =
      evidence.change(symptom.parameter(), {ParameterChange::Kind::thaw}) != nullptr;
  Diagnosis diagnosis{
      .message = "DDP waits for {}, frozen after the model was wrapped",
      .place = {absence.stack, "DDP fixed its list of parameters before this"},
      .help = toggles ? "give each part that trains in turn a wrapper of its own"
                      : "freeze them before wrapping; if train() does it, call train() first"};
  if (const auto flag = evidence.workingFlag(symptom, Setting::find_unused_parameters);
      flag && toggles)
    diagnosis.help = "pass " + *flag + ", or " + diagnosis.help;
  return diagnosis;
}

} // namespace ddplint
