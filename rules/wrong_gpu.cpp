#include "rules/evidence.h"

namespace ddplint {

std::optional<Diagnosis> wrongGpu(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.is(Failure::Kind::rejected_call))
    return std::nullopt;
  const Failure &failure = *symptom.failure;
  const auto rank = [&](int position) {
    return std::to_string(evidence.graph.world.ranks[position]);
  };
  const auto device = [](int gpu) {
    return gpu == kHost ? "the CPU" : "cuda:" + std::to_string(gpu);
  };

  if (const auto &call = failure.waiting[0]; call && symptom.is(Rejection::shared_gpu))
    return Diagnosis{.message = "two ranks of one node use the same GPU, which NCCL refuses",
                     .place = {call->call.stack, "ranks " + rank(failure.rank) + " and " +
                                                     rank(failure.other) + " both bring " +
                                                     device(call->call.gpu.value_or(0))},
                     .help = "call torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"])) before "
                             "anything goes to a GPU"};
  const auto *use = evidence.event<GpuUse>(symptom, failure.event);
  if (use == nullptr)
    return std::nullopt;
  const std::string named = "on rank " + rank(failure.rank) + " this is " + device(use->gpu);
  if (symptom.is(Rejection::absent_gpu))
    return Diagnosis{.message = "a rank names a GPU that its node does not have",
                     .place = {use->stack, named},
                     .help = use->visible != kNone
                                 ? "count from 0 among the GPUs in CUDA_VISIBLE_DEVICES"
                                 : "use LOCAL_RANK, since RANK counts over all nodes"};
  return Diagnosis{
      .message = "device_ids names another device than the model is on",
      .place = {use->stack, named + ", but the model is on " + device(use->model.value_or(kHost))},
      .help = "move the model to the rank's GPU, and pass that one in device_ids"};
}

} // namespace ddplint
