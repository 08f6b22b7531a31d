#include "rules/evidence.h"
#include "rules/strategies.h"

namespace ddplint {

std::optional<Diagnosis> rejectedCall(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.is(Rejection::raised))
    return std::nullopt;
  const Raise &raise = *evidence.event<Raise>(symptom, symptom.failure->event);
  if (raise.origin == Raise::Origin::shard)
    return std::nullopt;
  if (raise.origin == Raise::Origin::sharding)
    return Diagnosis{.message = libraryOf(evidence.graph.wrappers.front().strategy) +
                                std::string(" raises over what the step does"),
                     .place = {raise.stack, "raised in here", Pointer::Pick::user},
                     .notes = {statement(raise.message)}};
  if (raise.origin == Raise::Origin::distributed)
    return Diagnosis{.message = "torch.distributed raises over this call",
                     .place = {raise.stack, "raised in here"},
                     .notes = {statement(raise.message)}};
  return Diagnosis{
      .message = "torch.compile cannot make one graph of this, and fullgraph=True forbids several",
      .place = {raise.cause, "compiled here"},
      .notes = {statement(raise.message, raise.stack)},
      .help = "drop fullgraph=True or remove the graph break; if that is DDP's own forward, "
              "compile the model and wrap the result"};
}

} // namespace ddplint
