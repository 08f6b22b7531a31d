// The runtime's C interface. It needs no libtorch, so one build serves every torch.
// A function that fails returns null or a non-zero status; ddplint_last_error then says why.
#pragma once

#include <cstddef>
#include <cstdint>

#define DDPLINT_API extern "C" __attribute__((visibility("default")))

namespace ddplint::runtime {
class Audit;
class Ledger;
struct Tensor;
} // namespace ddplint::runtime

using ddplint_audit = ddplint::runtime::Audit;
using ddplint_ledger = ddplint::runtime::Ledger;
using ddplint_tensor = ddplint::runtime::Tensor;

/// Replaces each value with the largest that any rank holds there. Returns 0 on success.
using ddplint_max_reduce = int (*)(std::int64_t *values, std::size_t count);

/// Of the calling thread.
DDPLINT_API const char *ddplint_last_error();

// audit.h describes these.
DDPLINT_API ddplint_audit *ddplint_audit_open_cpu(ddplint_max_reduce reduce);
DDPLINT_API int ddplint_audit_digest(ddplint_audit *audit, const ddplint_tensor *tensors,
                                     std::size_t count, void *stream, std::uint64_t *digests);
DDPLINT_API int ddplint_audit_compare(ddplint_audit *audit, const std::uint64_t *digests,
                                      const std::int64_t *hooks, std::size_t count,
                                      std::uint8_t *findings);
DDPLINT_API void ddplint_audit_close(ddplint_audit *audit);

// Only in the CUDA build. One rank makes the id, which has 128 bytes, and all open with it.
DDPLINT_API int ddplint_nccl_unique_id(char *id);
DDPLINT_API ddplint_audit *ddplint_audit_open_nccl(int device, int rank, int ranks, const char *id,
                                                   double deadline_seconds);

// ledger.h describes these. `matched` has a place for each rank, and gets the ids that have met.
// `splits` holds what is sent to each member and then what is received, and `carries` three numbers
// for each portion. Their counts are in numbers.
DDPLINT_API ddplint_ledger *ddplint_ledger_open(int ranks);
DDPLINT_API int ddplint_ledger_issue(ddplint_ledger *ledger, int rank, const char *group,
                                     const int *members, std::size_t member_count,
                                     const char *signature, std::int64_t id,
                                     const std::int64_t *splits, std::size_t split_count,
                                     const std::int64_t *carries, std::size_t carry_count,
                                     std::int64_t *matched);
DDPLINT_API int ddplint_ledger_make_group(ddplint_ledger *ledger, int rank, const char *name,
                                          const char *group, std::int64_t id);
DDPLINT_API int ddplint_ledger_message(ddplint_ledger *ledger, int rank, const char *group,
                                       bool sends, int peer, const char *signature, std::int64_t id,
                                       std::int64_t *matched);
DDPLINT_API int ddplint_ledger_finish(ddplint_ledger *ledger, int rank);
DDPLINT_API int ddplint_ledger_state(const ddplint_ledger *ledger);
DDPLINT_API std::int64_t ddplint_ledger_pending(const ddplint_ledger *ledger, int rank);
DDPLINT_API bool ddplint_ledger_is_awaited(const ddplint_ledger *ledger, int rank);
/// Returns the first call's id, or -1. `parameters` gets the first pair.
DDPLINT_API std::int64_t ddplint_ledger_mixing(const ddplint_ledger *ledger,
                                               std::int64_t *parameters);
DDPLINT_API void ddplint_ledger_close(ddplint_ledger *ledger);
