#include "audit.h"
#include "guarded.h"
#include "ledger.h"

#include <algorithm>

using namespace ddplint::runtime;

const char *ddplint_last_error() { return last_error.c_str(); }

Audit *ddplint_audit_open_cpu(ddplint_max_reduce reduce) {
  Audit *audit = nullptr;
  guarded([&] { audit = new Audit(openCpu(reduce)); });
  return audit;
}

int ddplint_audit_digest(Audit *audit, const Tensor *tensors, std::size_t count, void *stream,
                         std::uint64_t *digests) {
  return guarded([&] { std::ranges::copy(audit->digest({tensors, count}, stream), digests); });
}

int ddplint_audit_compare(Audit *audit, const std::uint64_t *digests, const std::int64_t *hooks,
                          std::size_t count, std::uint8_t *findings) {
  return guarded([&] {
    std::ranges::copy(audit->compare({digests, count}, {hooks, count}), findings);
  });
}

void ddplint_audit_close(Audit *audit) { delete audit; }

Ledger *ddplint_ledger_open(int ranks) {
  Ledger *ledger = nullptr;
  guarded([&] { ledger = new Ledger(ranks); });
  return ledger;
}

int ddplint_ledger_issue(Ledger *ledger, int rank, const char *group, const int *members,
                         std::size_t member_count, const char *signature, std::int64_t id,
                         const std::int64_t *splits, std::size_t split_count,
                         const std::int64_t *carries, std::size_t carry_count,
                         std::int64_t *matched) {
  return guarded([&] {
    Contents contents;
    contents.sends.assign(splits, splits + split_count / 2);
    contents.receives.assign(splits + split_count / 2, splits + split_count);
    for (std::size_t at = 0; at + 2 < carry_count; at += 3)
      contents.carries.push_back({carries[at], carries[at + 1], carries[at + 2]});
    std::ranges::copy(
        ledger->issue(rank, group, {members, member_count}, signature, id, std::move(contents)),
        matched);
  });
}

int ddplint_ledger_make_group(Ledger *ledger, int rank, const char *name, const char *group,
                              std::int64_t id) {
  return guarded([&] { ledger->makeGroup(rank, name, group, id); });
}

int ddplint_ledger_message(Ledger *ledger, int rank, const char *group, bool sends, int peer,
                           const char *signature, std::int64_t id, std::int64_t *matched) {
  return guarded([&] {
    std::ranges::copy(sends ? ledger->send(rank, group, peer, signature, id)
                            : ledger->receive(rank, group, peer, signature, id),
                      matched);
  });
}

int ddplint_ledger_finish(Ledger *ledger, int rank) {
  return guarded([&] { ledger->finish(rank); });
}

int ddplint_ledger_state(const Ledger *ledger) { return static_cast<int>(ledger->state()); }

std::int64_t ddplint_ledger_pending(const Ledger *ledger, int rank) {
  return ledger->pending(rank);
}

bool ddplint_ledger_is_awaited(const Ledger *ledger, int rank) { return ledger->isAwaited(rank); }

std::int64_t ddplint_ledger_mixing(const Ledger *ledger, std::int64_t *parameters) {
  const std::optional<Ledger::Mixing> &mixing = ledger->mixing();
  if (!mixing)
    return Ledger::kNothing;
  std::copy_n(mixing->parameters.begin(), 2, parameters);
  return mixing->first;
}

void ddplint_ledger_close(Ledger *ledger) { delete ledger; }
