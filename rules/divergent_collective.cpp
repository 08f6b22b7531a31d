#include "rules/conditions.h"
#include "rules/evidence.h"
#include "rules/strategies.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ddplint {
namespace {

using Purpose = Collective::Purpose;

std::string describeWait(const Graph &graph, const std::optional<Exchange> &waiting) {
  if (!waiting)
    return "has moved on";
  const Collective &call = waiting->call;
  const std::string payload = call.payload.empty() ? "" : " of " + call.payload;
  if (waiting->isForBuffers())
    return "waits for the buffer broadcast" + payload;
  if (waiting->kind == Exchange::Kind::gradients)
    return "waits for the gradients' all-reduce" + payload;
  if (waiting->kind == Exchange::Kind::buckets)
    return "waits for DDP's broadcast of its bucket order";
  if (waiting->kind != Exchange::Kind::recorded || call.purpose == Purpose::join)
    return "waits at a Join";
  if (call.purpose == Purpose::constructor)
    return "waits in DDP's constructor" + (payload.empty() ? "" : ", for a broadcast" + payload);
  if (call.purpose == Purpose::batch_norm)
    return "waits in " + call.operation + payload + ", for SyncBatchNorm";
  if (waiting->isMessage() && call.peer != kNone)
    return "waits in " + call.operation + payload + ", for rank " +
           std::to_string(graph.world.ranks[call.peer]);
  return "waits in " + call.operation + payload + describeCarried(graph, call);
}

std::string advise(const Graph &graph, const Failure &failure, bool sizes_differ) {
  const auto any = [&](auto holds) {
    return std::ranges::any_of(failure.waiting, [&](const auto &x) { return x && holds(*x); });
  };
  const auto is = [&](Exchange::Kind kind) {
    return any([&](const Exchange &x) { return x.kind == kind; });
  };
  const auto is_for = [&](Purpose purpose) {
    return any([&](const Exchange &x) { return x.call.purpose == purpose; });
  };
  const bool has_buffers = any(std::mem_fn(&Exchange::isForBuffers));
  if (is_for(Purpose::new_group))
    return "call new_group on every rank, for every group, in one order";
  if (sizes_differ && is_for(Purpose::constructor))
    return "give frozen parameters and buffers one size on every rank, since DDP broadcasts them "
           "too";
  if (sizes_differ)
    return has_buffers
               ? "keep a tensor whose size varies in a plain attribute, which DDP does not "
                 "broadcast"
               : "pad the tensors to a size that the ranks agree on, or use all_gather_object";
  if (any(std::mem_fn(&Exchange::isMessage)))
    return "give each send a receive that the other rank reaches, such as with batch_isend_irecv";
  if (is(Exchange::Kind::gradients) && any([](const Exchange &x) { return x.call.node != kNone; }))
    return "give the collectives that run inside backward a process group of their own, and issue "
           "them on every rank; DDP's buckets come between them as each is ready";
  if (gathersParameters(graph.wrappers.front().strategy))
    return "a sharded model's forward, backward, clipping and state_dict are all collectives: run "
           "each on every rank, equally often, and let one rank write or print the result";
  if (has_buffers || is(Exchange::Kind::buckets))
    return "run a forward that only some ranks make on ddp.module, not on the wrapper";
  if (any([](const Exchange &x) {
        return x.kind == Exchange::Kind::recorded && x.call.purpose != Purpose::join;
      }))
    return "move the collective out of the branch, or all-reduce the condition first";
  return "all-reduce the condition so that the ranks skip together, or run backward on a loss "
         "multiplied by 0; for inputs of uneven length use Join";
}

/// A loop whose length differs by rank, which puts the ranks out of step from then on.
const Choice *unequalLoop(const Graph &graph, const Failure &failure) {
  for (const std::vector<Id> &steps : llvm::reverse(failure.witness))
    for (const Choice &choice : graph.steps[steps[failure.rank]].choices)
      if (isLoopLength(choice) && choice.site != kNone)
        return &choice;
  return nullptr;
}

/// A rank that left a round of the loop early comes to its end sooner, and only then do they clash.
Diagnosis blameLoop(Evidence &evidence, const Failure &failure, const Condition &loop,
                    Diagnosis diagnosis) {
  diagnosis.place = {loop.branch, "the ranks do not go round this loop equally often"};
  diagnosis.help = "give every rank the same number of rounds, or train inside Join";
  constexpr std::size_t kMaxStepsBack = 2'000;
  for (const auto &steps :
       llvm::reverse(llvm::ArrayRef<std::vector<Id>>(failure.witness).take_back(kMaxStepsBack))) {
    const Condition &earlier =
        evidence.conditions.find({steps[failure.rank]}, {steps[failure.other]}, loop.branch);
    const Frame *site = siteOf(evidence.graph, earlier.branch);
    const bool leaves_round = earlier.kind == Branch::Kind::raise ||
                              (earlier.kind == Branch::Kind::exit &&
                               site->function == siteOf(evidence.graph, loop.branch)->function);
    if (leaves_round && !evidence.graph.files[site->file].library) {
      diagnosis.notes.push_back({earlier.branch, "some ranks skip a round here"});
      diagnosis.help =
          "all-reduce the condition so that the ranks skip together, or train inside Join";
      break;
    }
  }
  return diagnosis;
}

} // namespace

std::optional<Diagnosis> divergentCollective(Evidence &evidence, const Symptom &symptom) {
  // A stall over particular parameters is rank-dependent-parameter's.
  if (symptom.culprit ||
      (!symptom.is(Failure::Kind::hang) && !symptom.is(Failure::Kind::collective_mismatch)))
    return std::nullopt;
  const Graph &graph = evidence.graph;
  const Failure &failure = *symptom.failure;
  const auto &[mine, theirs] = failure.waiting;
  if (!mine)
    return std::nullopt;
  const Collective &call = mine->call;
  const bool is_one_call = theirs && theirs->kind == mine->kind &&
                           theirs->call.operation == call.operation &&
                           theirs->call.stack == call.stack;
  const bool sizes_differ =
      is_one_call && !mine->isMessage() && mine->kind != Exchange::Kind::gradients &&
      call.purpose != Purpose::new_group && theirs->call.group == call.group &&
      call.node == kNone && call.carries.empty() && theirs->call.carries.empty();

  Diagnosis diagnosis{.message = sizes_differ ? "the ranks pass different sizes to one collective"
                                              : "the ranks do not issue the same collectives",
                      .help = advise(graph, failure, sizes_differ)};
  for (const int side : failure.rank < failure.other ? std::array{0, 1} : std::array{1, 0}) {
    const auto &waiting = failure.waiting[side];
    const int rank = graph.world.ranks[side == 0 ? failure.rank : failure.other];
    diagnosis.notes.push_back(
        statement("rank " + std::to_string(rank) + " " + describeWait(graph, waiting),
                  waiting ? waiting->call.stack : kNone));
  }
  if (sizes_differ) {
    const auto *forward = evidence.event<Forward>(symptom, mine->event);
    const Id set_at = forward != nullptr ? forward->buffer_set_at : call.origin;
    diagnosis.place = set_at != kNone ? Pointer{set_at, "this buffer's size differs by rank"}
                                      : Pointer{call.stack, "the size differs by rank"};
    return diagnosis;
  }

  const auto &steps = failure.witness.back();
  const Condition condition =
      evidence.conditions.find({steps[failure.rank]}, {steps[failure.other]}, call.stack,
                               theirs ? theirs->call.stack : kNone);
  diagnosis.place = {call.stack,
                     is_one_call ? "each rank waits here for another" : "only some ranks get here"};
  const bool has_cause = condition.branch != kNone && !(is_one_call && call.node == kNone);
  if (has_cause && condition.own_branch != kNone && condition.own_branch != condition.branch)
    diagnosis.notes.insert(diagnosis.notes.begin(),
                           {condition.own_branch, "in your own code, the ranks part here"});
  const auto compiled = llvm::find_if(graph.wrappers, std::mem_fn(&Wrapper::python_reducer));
  if (compiled != graph.wrappers.end()) {
    diagnosis.notes.push_back(
        {compiled->stack,
         "Dynamo's Python reducer all-reduces each gradient that comes, whatever the flags"});
    diagnosis.help =
        "give the same parameters a gradient on every rank, or leave optimize_ddp at its default";
  }
  const bool is_out_of_step = condition.kind == Branch::Kind::loop || condition.cause == nullptr ||
                              condition.cause->source == Choice::Source::step;
  const auto lineOf = [&](Id stack) {
    const Frame *site = siteOf(graph, stack);
    return site != nullptr ? std::pair(site->file, site->line) : std::pair(kNone, 0);
  };
  if (const Choice *loop = is_out_of_step ? unequalLoop(graph, failure) : nullptr;
      loop != nullptr && lineOf(loop->site) != lineOf(condition.branch))
    diagnosis.notes.push_back({loop->site, "the length of this differs by rank"});
  // Its all-reduces pair up across steps, so the ranks can come to the end of an even loop apart.
  if (has_cause && condition.kind == Branch::Kind::loop)
    return compiled == graph.wrappers.end()
               ? blameLoop(evidence, failure, condition, std::move(diagnosis))
               : diagnosis;
  if (has_cause)
    diagnosis.place = {condition.branch, describe(condition)};
  for (const Pointer &note : sourceNotes(graph, condition))
    diagnosis.notes.push_back(note);
  return diagnosis;
}

} // namespace ddplint
