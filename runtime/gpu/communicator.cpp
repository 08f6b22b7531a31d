#include "gpu/communicator.h"

#include <utility>

namespace ddplint::runtime {
namespace {

/// ncclInProgress only says that a non-blocking call has not ended yet.
void check(ncclResult_t result, const char *call) {
  if (result == ncclSuccess || result == ncclInProgress)
    return;
  const char *detail = ncclGetLastError(nullptr);
  throw std::runtime_error(
      std::string(call) + " failed: " + ncclGetErrorString(result) +
      (detail != nullptr && *detail != '\0' ? std::string("; ") + detail : ""));
}

} // namespace

ncclUniqueId makeUniqueId() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return id;
}

Communicator::Communicator(int rank, int ranks, const ncclUniqueId &id, const Deadline &deadline) {
  // With one rank NCCL returns without running anything, which would prove nothing.
  if (ranks < 2 || rank < 0 || rank >= ranks)
    throw std::runtime_error("an audit needs two ranks or more, and this is rank " +
                             std::to_string(rank) + " of " + std::to_string(ranks));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    const char *call = "ncclCommInitRankConfig";
    check(ncclCommInitRankConfig(&handle_, ranks, id, rank, &config), call);
    deadline.await(call, [&] { return isReady(call); });
  } catch (...) {
    abort();
    throw;
  }
}

void Communicator::maxReduce(std::int64_t *values, std::size_t count, cudaStream_t stream,
                             const Deadline &deadline) {
  if (handle_ == nullptr)
    throw std::runtime_error("the audit's communicator was aborted");
  try {
    const char *call = "ncclAllReduce";
    check(ncclAllReduce(values, values, count, ncclInt64, ncclMax, handle_, stream), call);
    // Until the communicator is ready, the kernel may not be in the stream yet.
    deadline.await(call, [&] { return isReady(call) && isIdle(stream); });
  } catch (...) {
    abort();
    throw;
  }
}

bool Communicator::isReady(const char *what) const {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(handle_, &state), "ncclCommGetAsyncError");
  check(state, what);
  return state == ncclSuccess;
}

void Communicator::abort() noexcept {
  if (handle_ != nullptr)
    ncclCommAbort(std::exchange(handle_, nullptr));
}

} // namespace ddplint::runtime
