#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> detachedParameter(Evidence &evidence, const Symptom &symptom) {
  const Absence &absence = evidence.absence(symptom);
  if (symptom.failure == nullptr || absence.kind != Absence::Kind::cut)
    return std::nullopt;
  const Cut &cut = *absence.cut;

  Diagnosis diagnosis{
      .message = "{} [is|are] cut off from the loss",
      .place = {cut.stack, "no gradient flows back through `" + cut.operation + "`"},
      .notes = {{absence.read, "used here"}},
      .help = "if they should train, remove the cut; if not, call "
              ".requires_grad_(False) on them before wrapping"};
  if (cut.reason == Cut::Reason::no_grad)
    diagnosis.place = {siteOf(evidence.graph, cut.context) != nullptr ? cut.context : cut.stack,
                       "gradients are off here"};
  return diagnosis;
}

} // namespace ddplint
