#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> missedByUnusedSearch(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.culprit || !symptom.is(Culprit::Why::written_off) || evidence.hiddenOutput(symptom))
    return std::nullopt;
  Diagnosis diagnosis{
      .message = "find_unused_parameters writes off {}, which then [receives|receive] a gradient"};
  const auto *forward = evidence.event<Forward>(symptom, symptom.culprit->forward);
  const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
  const Id use = read != nullptr ? read->stack : kNone;

  if (symptom.culprit->segment != kNone) {
    diagnosis.place = {evidence.segmentStack(symptom, symptom.culprit->segment),
                       "the search cannot look inside a reentrant checkpoint"};
    diagnosis.help = "pass use_reentrant=False";
    diagnosis.cause = Cause::reentrant_checkpoint;
  } else if (evidence.outputReaching(symptom, [](const Output &) { return true; })) {
    diagnosis.place = {forward->returned_at,
                       "a parameter that is returned as it is has no graph to search"};
    diagnosis.help = "return a value computed from it, such as p.clone()";
  } else if (read != nullptr && !read->in_forward) {
    diagnosis.place = {use, "used outside forward, where the search does not look"};
    diagnosis.help = "move this use into forward, and return its result";
  } else {
    diagnosis.place = {forward != nullptr ? forward->stack : use,
                       "only what this last forward returns is searched"};
    diagnosis.notes = {{use, "used here"}, {use, "by way of this call", Pointer::Pick::outermost}};
    diagnosis.help = "compute all that the loss needs in one forward, and return it";
  }
  return diagnosis;
}

} // namespace ddplint
