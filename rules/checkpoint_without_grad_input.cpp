#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> checkpointWithoutGradInput(Evidence &evidence, const Symptom &symptom) {
  const Absence &absence = evidence.absence(symptom);
  if (symptom.failure == nullptr || absence.kind != Absence::Kind::checkpoint)
    return std::nullopt;

  Diagnosis diagnosis{.message = "{} never [receives|receive] a gradient",
                      .place = {absence.stack, "reentrant, and no tensor argument requires grad"},
                      .help = "pass use_reentrant=False",
                      .cause = Cause::reentrant_checkpoint};
  // Parameters are listed roughly in the order of their use.
  for (Id earlier = symptom.parameter(); earlier >= 0; --earlier)
    if (const Id frozen_at = evidence.graph.parameters[earlier].frozen_at; frozen_at != kNone) {
      diagnosis.notes.push_back({frozen_at, "the layers before it were frozen here"});
      break;
    }
  return diagnosis;
}

} // namespace ddplint
