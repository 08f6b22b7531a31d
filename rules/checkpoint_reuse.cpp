#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> checkpointReuse(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.culprit || !evidence.isCheckpointReuse(symptom))
    return std::nullopt;
  const Id second = evidence.segmentStack(symptom, symptom.culprit->segment);
  const Id first = evidence.segmentStack(symptom, symptom.culprit->earlier_segment);

  Diagnosis diagnosis{
      .message = "{} [is|are] used in a reentrant checkpoint and again elsewhere",
      .place = {second != kNone ? second : first, "each call runs a backward of its own"},
      .help = "pass use_reentrant=False",
      .cause = Cause::reentrant_checkpoint};
  if (first != kNone && second != kNone)
    diagnosis.notes.push_back({first, "another checkpoint uses them here", Pointer::Pick::user});
  if (symptom.is(Failure::Kind::silent_divergence))
    diagnosis.notes.push_back(
        statement("the reduction ends inside one of them, so the other's gradient stays local"));
  return diagnosis;
}

} // namespace ddplint
