#include "reducer/exchanges.h"

#include "reducer/backend.h"
#include "reducer/portions.h"
#include "runtime/ledger.h"

#include <llvm/ADT/STLExtras.h>

#include <utility>

namespace ddplint {
namespace {

using runtime::Ledger;
using Purpose = Collective::Purpose;

std::string signatureOf(const Exchange &exchange) {
  const Collective &call = exchange.call;
  if (exchange.isMessage())
    return call.payload;
  return std::to_string(static_cast<int>(exchange.kind)) + ' ' + std::to_string(call.tag) + ' ' +
         call.operation + ' ' + call.payload;
}

runtime::Contents contentsOf(const Collective &call) {
  runtime::Contents contents{.sends = call.sends, .receives = call.receives};
  for (const Portion &portion : call.carries)
    contents.carries.push_back({portion.begin, portion.end, portion.parameter});
  return contents;
}

class Matcher {
public:
  Matcher(const Graph &graph, llvm::ArrayRef<llvm::ArrayRef<Exchange>> sequences)
      : graph_(graph), ledger_(static_cast<int>(sequences.size())) {
    for (const llvm::ArrayRef<Exchange> sequence : sequences)
      ranks_.push_back({sequence});
  }

  std::optional<Failure> match(OpenCalls &open, bool is_last_step) {
    const OpenCalls earlier = std::exchange(open, OpenCalls(ranks_.size()));
    for (Id rank = 0; rank < std::ssize(earlier); ++rank)
      for (const Exchange &exchange : earlier[rank])
        issue(rank, exchange, true);
    for (bool has_moved = true; has_moved && !failure_;) {
      has_moved = false;
      for (Id rank = 0; rank < std::ssize(ranks_); ++rank)
        while (advance(rank))
          has_moved = true;
    }
    if (failure_)
      return failure_;
    if (const Ledger::Matched ids = ledger_.mismatch(); !ids.empty())
      return disagreement(calls_[ids[0]], calls_[ids[1]]);
    for (Id rank = 0; rank < std::ssize(ranks_); ++rank)
      if (const Call *call = awaitedBy(rank); call && (is_last_step || !endsInBucketOrder(rank)))
        return stall(*call);
    for (const Call &call : calls_) {
      if (call.is_matched)
        continue;
      // A backend's watchdog ends a collective that nobody joins, even if no rank waits for it.
      if (!call.exchange->isMessage() && call.exchange->kind != Exchange::Kind::buckets &&
          (call.is_earlier || is_last_step))
        return stall(call);
      Exchange &kept = open[call.rank].emplace_back(*call.exchange);
      kept.event = kNone;
      kept.since = ranks_[call.rank].recorded - call.number;
    }
    return mixing(); // It stops no rank, so a stall later in the step comes first.
  }

private:
  struct Call {
    Id rank = 0;
    const Exchange *exchange = nullptr;
    int number = 0; ///< Among the rank's recorded collectives; the step's first is 1.
    bool is_earlier = false;
    bool is_matched = false;
  };
  struct Progress {
    llvm::ArrayRef<Exchange> left;
    int recorded = 0;
    std::vector<std::size_t> open, awaited; ///< Positions in `calls_`.
  };

  const Call *awaitedBy(Id rank) const {
    for (const std::size_t call : ranks_[rank].awaited)
      if (!calls_[call].is_matched)
        return &calls_[call];
    return nullptr;
  }

  bool endsInBucketOrder(Id rank) const {
    return ranks_[rank].left.empty() && awaitedBy(rank)->exchange->kind == Exchange::Kind::buckets;
  }

  /// Returns whether the rank got any further.
  bool advance(Id rank) {
    Progress &progress = ranks_[rank];
    if (awaitedBy(rank) != nullptr || progress.left.empty())
      return false;
    progress.awaited.clear();
    const Exchange &exchange = progress.left.front();
    if (exchange.kind == Exchange::Kind::join_ends && shadow(rank))
      return true;
    if (exchange.kind == Exchange::Kind::join_ends && !hasEveryoneJoined())
      return false;
    progress.left = progress.left.drop_front();
    if (exchange.kind == Exchange::Kind::wait)
      wait(progress, exchange);
    else
      issue(rank, exchange, false);
    return true;
  }

  void wait(Progress &progress, const Exchange &wait) {
    llvm::erase_if(progress.open, [&](std::size_t call) { return calls_[call].is_matched; });
    for (const std::size_t id : progress.open) {
      const Exchange &exchange = *calls_[id].exchange;
      if (wait.since == kNone
              ? exchange.kind == Exchange::Kind::gradients && exchange.call.group == wait.call.group
              : exchange.kind == Exchange::Kind::recorded &&
                    calls_[id].number == progress.recorded - wait.since)
        progress.awaited.push_back(id);
    }
  }

  void issue(Id rank, const Exchange &exchange, bool is_earlier) {
    Progress &progress = ranks_[rank];
    const Collective &call = exchange.call;
    const auto id = static_cast<std::int64_t>(calls_.size());
    progress.recorded += !is_earlier && exchange.kind == Exchange::Kind::recorded ? 1 : 0;
    calls_.push_back(
        {rank, &exchange, is_earlier ? -exchange.since : progress.recorded, is_earlier});
    (call.is_async ? progress.open : progress.awaited).push_back(id);
    if (const Group *made =
            call.purpose == Purpose::new_group ? findGroup(graph_, call.group) : nullptr)
      ledger_.makeGroup(rank, made->name, made->id, id);

    const std::string channel = call.group + " tag " + std::to_string(call.tag);
    const Id peer = peerOf(rank, call);
    Ledger::Matched matched;
    if (call.operation == "send")
      matched = ledger_.send(rank, channel, peer, signatureOf(exchange), id);
    else if (call.operation == "recv")
      matched = ledger_.receive(rank, channel, call.peer, signatureOf(exchange), id);
    else
      matched = ledger_.issue(rank, call.group, membersOf(graph_, call.group),
                              signatureOf(exchange), id, contentsOf(call));
    for (const std::int64_t first : matched) {
      calls_[first].is_matched = true;
      for (const std::int64_t second : matched)
        if (first != second)
          checkGpus(calls_[first], calls_[second]);
    }
  }

  Id peerOf(Id rank, const Collective &call) const {
    return call.peer != kNone ? call.peer : (rank + 1) % static_cast<Id>(ranks_.size());
  }

  void checkGpus(const Call &first, const Call &second) {
    if (failure_ ||
        !shareGpu(graph_, first.rank, first.exchange->call, second.rank, second.exchange->call))
      return;
    failure_ = disagreement(first, second);
    failure_->kind = Failure::Kind::rejected_call;
    failure_->rejection = Rejection::shared_gpu;
  }

  std::optional<Failure> mixing() const {
    const std::optional<Ledger::Mixing> &found = ledger_.mixing();
    if (!found)
      return std::nullopt;
    Failure failure = disagreement(calls_[found->first], calls_[found->second]);
    failure.kind = Failure::Kind::mixed_parameters;
    for (const std::int64_t parameter : found->parameters)
      failure.culprits.push_back({static_cast<Id>(parameter), Culprit::Why::misplaced});
    return failure;
  }

  static bool isAtJoinEnd(const Progress &progress) {
    return !progress.left.empty() && progress.left.front().kind == Exchange::Kind::join_ends;
  }

  bool hasEveryoneJoined() {
    const auto is_in = [&](const Call &call) {
      return !call.is_matched && call.exchange->kind != Exchange::Kind::gradients;
    };
    return llvm::any_of(calls_, is_in) || llvm::all_of(ranks_, [](const Progress &each) {
             return each.left.empty() || isAtJoinEnd(each);
           });
  }

  /// For a JoinEdge: a rank at the end of a Join answers DDP's own collectives, not the job's.
  bool shadow(Id rank) {
    const auto call = llvm::find_if(calls_, [](const Call &each) { return !each.is_matched; });
    if (call == calls_.end() || call->rank == rank ||
        call->exchange->kind == Exchange::Kind::recorded ||
        call->exchange->kind == Exchange::Kind::join_ends)
      return false;
    issue(rank, *call->exchange, false);
    return true;
  }

  static Failure disagreement(const Call &first, const Call &second) {
    return {.kind = Failure::Kind::collective_mismatch,
            .rank = first.rank,
            .other = second.rank,
            .waiting = {*first.exchange, *second.exchange}};
  }

  /// Finds a rank that `call` waits for: if it can, one that has moved on.
  Failure stall(const Call &call) const {
    const Collective &mine = call.exchange->call;
    const auto has_joined = [&](Id rank) {
      return rank == call.rank ||
             (!call.exchange->isMessage() && llvm::any_of(calls_, [&](const Call &each) {
               return each.rank == rank && !each.is_matched && !each.exchange->isMessage() &&
                      each.exchange->call.group == mine.group;
             }));
    };
    std::vector<Id> missing =
        mine.peer != kNone ? std::vector{mine.peer} : membersOf(graph_, mine.group);
    llvm::erase_if(missing, has_joined);
    const auto gone = llvm::find_if(missing, [&](Id rank) { return awaitedBy(rank) == nullptr; });
    if (gone == missing.end() && !missing.empty()) {
      const Call &other = *awaitedBy(missing.front());
      Failure failure = disagreement(call, other);
      if (other.exchange->call.group != mine.group) // No group sees calls that differ.
        failure.kind = Failure::Kind::hang;
      return failure;
    }
    return {.kind = Failure::Kind::hang,
            .rank = call.rank,
            .other = gone != missing.end() ? *gone : peerOf(call.rank, mine),
            .waiting = {*call.exchange}};
  }

  const Graph &graph_;
  Ledger ledger_;
  std::vector<Progress> ranks_;
  std::vector<Call> calls_;
  std::optional<Failure> failure_;
};

} // namespace

std::optional<Failure> matchExchanges(const Graph &graph,
                                      llvm::ArrayRef<llvm::ArrayRef<Exchange>> sequences,
                                      OpenCalls &open, bool is_last_step) {
  std::optional<Failure> failure = Matcher(graph, sequences).match(open, is_last_step);
  const auto carries_any = [](const auto &each) { return each && !each->call.carries.empty(); };
  if (failure && failure->kind != Failure::Kind::rejected_call &&
      llvm::any_of(failure->waiting, carries_any))
    if (auto culprits = oneSidedParameters(sequences[failure->rank], sequences[failure->other]);
        !culprits.empty())
      failure->culprits = std::move(culprits);
  return failure;
}

std::string describeForPeers(llvm::ArrayRef<Exchange> sequence) {
  std::string text;
  for (const Exchange &exchange : sequence) {
    const Collective &call = exchange.call;
    text += '\n' + call.operation + ' ' + call.group + ' ' + signatureOf(exchange);
    for (const int number :
         {exchange.since, int{call.is_async}, call.peer, call.tag, call.gpu.value_or(kNone)})
      text += ' ' + std::to_string(number);
    for (const std::int64_t bytes : llvm::concat<const std::int64_t>(call.sends, call.receives))
      text += ' ' + std::to_string(bytes);
    for (const Portion &portion : call.carries)
      text += ' ' + std::to_string(portion.parameter) + '@' + std::to_string(portion.begin);
  }
  return text;
}

} // namespace ddplint
