#include "rules/evidence.h"
#include "rules/strategies.h"

namespace ddplint {
namespace {

Diagnosis diagnoseUse(const ShardUse &use, const Wrapper &wrapper) {
  if (use.kind == ShardUse::Kind::stale_update)
    return {.message = "the optimizer holds {} whole, in place of [its shard|their shards], so "
                       "[it|they] never [trains|train]",
            .place = {use.origin != kNone ? use.origin : use.stack,
                      "built from the whole parameters", Pointer::Pick::user},
            .notes = {{wrapper.stack, "this replaces the parameters", Pointer::Pick::user},
                      {use.stack, "so this finds no gradient", Pointer::Pick::user}},
            .help = "build the optimizer after the model is sharded, and before its first forward"};
  return {.message = "each rank scales its shard of the gradient of {} by another factor",
          .place = {use.stack, "the factor comes from this rank's shards alone"},
          .help = wrapper.strategy == Strategy::fsdp1
                      ? "clip with the wrapper's own model.clip_grad_norm_(), which takes the "
                        "norm over all ranks"
                      : "clip with torch.nn.utils.clip_grad_norm_ on the sharded parameters, or "
                        "all-reduce the squared norm"};
}

} // namespace

std::optional<Diagnosis> shardUsedAsWhole(Evidence &evidence, const Symptom &symptom) {
  const Raise *raise = symptom.is(Rejection::raised)
                           ? evidence.event<Raise>(symptom, symptom.failure->event)
                           : nullptr;
  if (raise == nullptr || raise->origin != Raise::Origin::shard)
    return std::nullopt;
  const bool is_fsdp2 = evidence.graph.wrappers.front().strategy == Strategy::fsdp2;
  return Diagnosis{
      .message = "a parameter is used while this rank has only its shard",
      .place = {raise->stack, "nothing has gathered it here"},
      .notes = {{raise->stack, "reached from here", Pointer::Pick::outermost},
                statement(raise->message)},
      .help =
          std::string("a unit's parameters are whole only inside a call of that unit: move this "
                      "into its forward") +
          (is_fsdp2 ? ", or name the method to register_fsdp_forward_method" : "")};
}

void shardsTakenForWhole(Evidence &evidence, Setting, const Warn &warn) {
  for (const Execution &execution : evidence.graph.executions)
    for (const ShardUse &use : execution.shard_uses) {
      if (use.parameters.empty() ||
          (use.kind != ShardUse::Kind::stale_update && use.kind != ShardUse::Kind::local_scale))
        continue;
      const Diagnosis diagnosis = diagnoseUse(use, wrapperOf(evidence.graph, use.parameters[0]));
      for (const Id parameter : use.parameters)
        warn(diagnosis, parameter);
    }
}

} // namespace ddplint
