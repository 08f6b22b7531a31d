#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> unusedOutput(Evidence &evidence, const Symptom &symptom) {
  const Absence &absence = evidence.absence(symptom);
  if (symptom.failure == nullptr || absence.kind != Absence::Kind::output)
    return std::nullopt;
  const std::string output = "`output" + absence.output->path + "`";
  const bool has_call = siteOf(evidence.graph, absence.stack) != nullptr;
  if (const Run *derivative = evidence.derivativeAfterUse(symptom))
    return Diagnosis{.message = "{} [drops|drop] out of the derivative that the loss is made of",
                     .place = {derivative->stack, "this derivative does not depend on them"},
                     .notes = {{absence.read, "used here"}},
                     .help = "also add 0 * " + output + ".sum() to the loss"};
  return Diagnosis{
      .message = "{} [leads|lead] only to outputs that the loss ignores",
      .place = {has_call ? absence.stack : absence.forward->returned_at,
                "the loss does not depend on them through " + output},
      .notes = {{absence.forward->returned_at, "returned here"}, {absence.read, "used here"}},
      .help = "add that output to the loss, or freeze what only it needs before wrapping"};
}

} // namespace ddplint
