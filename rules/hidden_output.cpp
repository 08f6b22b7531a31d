#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> hiddenOutput(Evidence &evidence, const Symptom &symptom) {
  const Output *output = evidence.hiddenOutput(symptom);
  if (output == nullptr || !symptom.culprit)
    return std::nullopt;
  const Forward &forward = *evidence.event<Forward>(symptom, symptom.culprit->forward);
  return Diagnosis{
      .message =
          "DDP cannot see the tensors inside the `" + output->hidden_by + "` that forward returns",
      .place = {forward.returned_at, "returned here"},
      .notes = {statement(
          symptom.is(Culprit::Why::written_off)
              ? "find_unused_parameters takes their parameters for unused"
              : "static_graph never learns that backward has run, and averages nothing")},
      .help = "return the tensors in a tuple, list or dict, and build the object outside forward"};
}

} // namespace ddplint
