#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> unsupportedCollective(Evidence &evidence, const Symptom &symptom) {
  if (symptom.is(Rejection::sparse_tensor) && symptom.culprit) {
    const Read *read = evidence.read(evidence.execution(symptom), symptom.parameter());
    return Diagnosis{.message = "NCCL cannot all-reduce the sparse gradient of {}",
                     .place = {read != nullptr ? read->stack : kNone, "used here"},
                     .notes = {{evidence.backwardStack(symptom), "DDP reduces it here"}},
                     .help = "use sparse=False, or give the wrapper a Gloo group"};
  }
  const auto *call = symptom.is(Failure::Kind::rejected_call)
                         ? evidence.event<Collective>(symptom, symptom.failure->event)
                         : nullptr;
  if (call == nullptr)
    return std::nullopt;
  const auto refuse = [&](const std::string &what, const std::string &help) {
    return Diagnosis{.message = "NCCL does not take " + what,
                     .place = {call->stack, "this " + call->operation + " is on an NCCL group"},
                     .help = help + ", or use a group made with backend=\"gloo\""};
  };
  if (symptom.is(Rejection::host_tensor))
    return refuse("a tensor that is on the CPU",
                  call->purpose == Collective::Purpose::constructor
                      ? "move the model to the rank's GPU before wrapping it"
                      : "move the tensor to the rank's GPU");
  if (symptom.is(Rejection::sparse_tensor))
    return refuse("a sparse tensor", "make it dense");
  if (symptom.is(Rejection::dtype))
    return refuse("a tensor of " + call->dtype, "cast it to int32");
  if (symptom.is(Rejection::reduction))
    return refuse("ReduceOp." + call->reduction, "use MIN or MAX of zeros and ones");
  if (symptom.is(Rejection::any_source))
    return refuse("a receive from any rank", "pass src");
  return std::nullopt;
}

} // namespace ddplint
