#include "rules/conditions.h"
#include "rules/evidence.h"

#include <algorithm>

namespace ddplint {
namespace {

std::string describeWait(const std::optional<Exchange> &waiting) {
  if (!waiting)
    return "has moved on";
  const std::string payload = waiting->payload.empty() ? "" : " of " + waiting->payload;
  switch (waiting->kind) {
  case Exchange::Kind::gradients:
    return "waits for the gradients' all-reduce";
  case Exchange::Kind::buffers:
    return "waits for the buffer broadcast" + payload;
  case Exchange::Kind::buckets:
    return "waits for DDP's broadcast of its bucket order";
  case Exchange::Kind::join_begins:
  case Exchange::Kind::join_ends:
    return "waits at a Join";
  case Exchange::Kind::job:
    break;
  }
  return "waits in " + waiting->operation + payload;
}

std::string advise(const Failure &failure, bool sizes_differ) {
  const auto any = [&](Exchange::Kind kind) {
    return std::ranges::any_of(failure.waiting,
                               [&](const auto &x) { return x && x->kind == kind; });
  };
  if (sizes_differ)
    return any(Exchange::Kind::buffers)
               ? "keep a tensor whose size varies in a plain attribute, which DDP does not "
                 "broadcast"
               : "pad the tensors to a size that the ranks agree on, or use all_gather_object";
  if (any(Exchange::Kind::buffers) || any(Exchange::Kind::buckets))
    return "run a forward that only some ranks make on ddp.module, not on the wrapper";
  if (any(Exchange::Kind::job))
    return "move the collective out of the branch, or all-reduce the condition first";
  return "all-reduce the condition so that the ranks skip together, or run backward on a loss "
         "multiplied by 0; for inputs of uneven length use Join";
}

} // namespace

std::optional<Diagnosis> divergentCollective(Evidence &evidence, const Symptom &symptom) {
  if (!symptom.is(Failure::Kind::hang) && !symptom.is(Failure::Kind::collective_mismatch))
    return std::nullopt;
  const Failure &failure = *symptom.failure;
  const auto &mine = failure.waiting[failure.rank];
  const auto &theirs = failure.waiting[1 - failure.rank];
  if (!mine)
    return std::nullopt;
  const bool sizes_differ = theirs && theirs->kind == mine->kind &&
                            theirs->operation == mine->operation && theirs->stack == mine->stack;

  Diagnosis diagnosis{.message = sizes_differ ? "the ranks pass different sizes to one collective"
                                              : "the ranks do not issue the same collectives",
                      .help = advise(failure, sizes_differ)};
  for (int rank = 0; rank < kRanks; ++rank) {
    const auto &waiting = failure.waiting[rank];
    diagnosis.notes.push_back({waiting ? waiting->stack : kNone,
                               "rank " + std::to_string(rank) + " " + describeWait(waiting)});
  }
  if (sizes_differ) {
    const auto *forward = evidence.event<Forward>(symptom, mine->event);
    diagnosis.place = forward != nullptr && forward->buffer_set_at != kNone
                          ? Pointer{forward->buffer_set_at, "this buffer's size differs by rank"}
                          : Pointer{mine->stack, "the size differs by rank"};
    return diagnosis;
  }

  const auto &steps = failure.witness.back();
  const Condition condition =
      evidence.conditions.find({steps[failure.rank]}, {steps[1 - failure.rank]}, mine->stack);
  diagnosis.place = {mine->stack, "only some ranks get here"};
  if (condition.branch != kNone)
    diagnosis.place = {condition.branch, describe(condition)};
  for (const Pointer &note : sourceNotes(evidence.graph, condition))
    diagnosis.notes.push_back(note);
  return diagnosis;
}

} // namespace ddplint
