#include "reducer/exchanges.h"

#include <deque>

namespace ddplint {
namespace {

using Queue = std::deque<Exchange>;
/// Added to a rank that took part in the bucket broadcast from inside a Join, and so skips its own.
constexpr BucketLead kRebuiltInJoin = kRanks;

bool isPointToPoint(const Exchange &exchange) {
  return exchange.operation == "send" || exchange.operation == "recv";
}

Failure stall(const std::array<Queue, kRanks> &queues) {
  Failure failure{.kind = queues[0].empty() || queues[1].empty()
                              ? Failure::Kind::hang
                              : Failure::Kind::collective_mismatch};
  for (int rank = 0; rank < kRanks; ++rank)
    if (!queues[rank].empty())
      failure.waiting[rank] = queues[rank].front();
  failure.rank = queues[0].empty() ? 1 : 0;
  return failure;
}

/// A rank that has reached the end of a Join answers DDP's own collectives, but not the job's.
void shadow(std::array<Queue, kRanks> &queues, int rank, BucketLead &lead) {
  Queue &joined = queues[rank];
  Queue &busy = queues[1 - rank];
  if (lead == kRebuiltInJoin + rank && !joined.empty() &&
      joined.front().kind == Exchange::Kind::buckets) {
    joined.pop_front();
    lead = kNone;
  }
  if (joined.empty() || joined.front().kind != Exchange::Kind::join_ends)
    return;
  while (!busy.empty() && busy.front().kind != Exchange::Kind::job &&
         busy.front().kind != Exchange::Kind::join_ends) {
    if (busy.front().kind == Exchange::Kind::buckets)
      lead = kRebuiltInJoin + rank;
    busy.pop_front();
  }
}

std::optional<Failure> compareMessages(std::array<llvm::ArrayRef<Exchange>, kRanks> sequences) {
  for (int sender = 0; sender < kRanks; ++sender) {
    std::array<Queue, kRanks> queues;
    for (int rank = 0; rank < kRanks; ++rank)
      for (const Exchange &exchange : sequences[rank])
        if (exchange.operation == (rank == sender ? "send" : "recv"))
          queues[rank].push_back(exchange);
    while (!queues[0].empty() && !queues[1].empty() &&
           queues[0].front().payload == queues[1].front().payload)
      for (Queue &queue : queues)
        queue.pop_front();
    if (!queues[0].empty() || !queues[1].empty())
      return stall(queues);
  }
  return std::nullopt;
}

} // namespace

std::optional<Failure> compareExchanges(std::array<llvm::ArrayRef<Exchange>, kRanks> sequences,
                                        BucketLead &lead) {
  std::array<Queue, kRanks> queues;
  for (int rank = 0; rank < kRanks; ++rank)
    for (const Exchange &exchange : sequences[rank])
      if (!isPointToPoint(exchange))
        queues[rank].push_back(exchange);
  if (lead != kNone && lead < kRebuiltInJoin) {
    Queue &behind = queues[1 - lead];
    if (!behind.empty() && behind.front().kind == Exchange::Kind::buckets) {
      behind.pop_front();
      lead = kNone;
    } else if (!behind.empty()) {
      queues[lead].push_front({.kind = Exchange::Kind::buckets, .operation = "broadcast"});
      return stall(queues);
    }
  }

  for (;;) {
    shadow(queues, 0, lead);
    shadow(queues, 1, lead);
    if (queues[0].empty() || queues[1].empty() ||
        queues[0].front().key() != queues[1].front().key())
      break;
    for (Queue &queue : queues)
      queue.pop_front();
  }
  for (int rank = 0; rank < kRanks; ++rank)
    if (queues[1 - rank].empty() && queues[rank].size() == 1 &&
        queues[rank].front().kind == Exchange::Kind::buckets) {
      queues[rank].clear();
      lead = rank;
    }
  if (!queues[0].empty() || !queues[1].empty())
    return stall(queues);
  return compareMessages(sequences);
}

} // namespace ddplint
