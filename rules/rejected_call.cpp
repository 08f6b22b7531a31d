#include "rules/conditions.h"
#include "rules/evidence.h"
#include "rules/strategies.h"

namespace ddplint {
namespace {

Diagnosis raisedOnSomeRanks(Evidence &evidence, const Failure &failure, const Raise &raise) {
  const std::string rank = "rank " + std::to_string(evidence.graph.world.ranks[failure.rank]);
  Diagnosis diagnosis{.message = rank + " raises where rank 0 does not",
                      .place = {raise.stack, "raised in here"},
                      .notes = {statement(raise.message)},
                      .help = "give every rank what this line needs, or keep it to those that have "
                              "it; a file that another rank writes needs a barrier first"};
  const Condition condition =
      evidence.conditions.find({failure.step()}, {failure.witness.back().front()}, raise.stack);
  if (condition.branch != kNone)
    diagnosis.notes.push_back({condition.branch, describe(condition)});
  return diagnosis;
}

} // namespace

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
  if (raise.origin == Raise::Origin::wrapper)
    return Diagnosis{.message = "this takes DDP's wrapper for the model inside it",
                     .place = {raise.stack, "raised in here"},
                     .notes = {statement(raise.message)},
                     .help = "use the wrapper's `.module` for the model's own attributes, and both "
                             "to save and to load its state_dict"};
  if (raise.origin == Raise::Origin::rank)
    return raisedOnSomeRanks(evidence, *symptom.failure, raise);
  return Diagnosis{
      .message = "torch.compile cannot make one graph of this, and fullgraph=True forbids several",
      .place = {raise.cause, "compiled here"},
      .notes = {statement(raise.message, raise.stack)},
      .help = "drop fullgraph=True or remove the graph break; if that is DDP's own forward, "
              "compile the model and wrap the result"};
}

} // namespace ddplint
