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

template <class Call>
void Communicator::callWithin(const Deadline &deadline, const char *name, Call call) {
  std::future<void> result = thread_.post([=] { check(call(), name); });
  in_call_ = true;
  deadline.await(name, [&] { return result.wait_for(Seconds(0)) == std::future_status::ready; });
  in_call_ = false;
  result.get();
}

Communicator::Communicator(int device, int rank, int ranks, const ncclUniqueId &id,
                           const Deadline &deadline) {
  // With one rank NCCL returns without running anything, which would prove nothing.
  if (ranks < 2 || rank < 0 || rank >= ranks)
    throw std::runtime_error("an audit needs two ranks or more, and this is rank " +
                             std::to_string(rank) + " of " + std::to_string(ranks));
  try {
    const char *call = "ncclCommInitRankConfig";
    callWithin(deadline, call, [=, handle = handle_] {
      runtime::check(cudaSetDevice(device), "cudaSetDevice");
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return ncclCommInitRankConfig(handle.get(), ranks, id, rank, &config);
    });
    deadline.await(call, [&] { return isReady(call); });
  } catch (...) {
    abort();
    throw;
  }
}

void Communicator::maxReduce(std::int64_t *values, std::size_t count, cudaStream_t stream,
                             const Deadline &deadline) {
  if (aborted_)
    throw std::runtime_error("the audit's communicator was aborted");
  try {
    const char *call = "ncclAllReduce";
    callWithin(deadline, call, [=, handle = handle_] {
      return ncclAllReduce(values, values, count, ncclInt64, ncclMax, *handle, stream);
    });
    // Until the communicator is ready, the kernel may not be in the stream yet.
    deadline.await(call, [&] { return isReady(call) && isIdle(stream); });
  } catch (...) {
    abort();
    throw;
  }
}

bool Communicator::isReady(const char *what) const {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(*handle_, &state), "ncclCommGetAsyncError");
  check(state, what);
  return state == ncclSuccess;
}

void Communicator::abort() noexcept {
  if (std::exchange(aborted_, true))
    return;
  // An abort frees the communicator, so it has to queue behind a call that is still using it.
  const std::future<void> done = thread_.post([handle = handle_] {
    if (*handle != nullptr)
      ncclCommAbort(*handle);
  });
  constexpr Seconds kGraceForCall(1);
  if (in_call_)
    done.wait_for(kGraceForCall);
  else
    done.wait();
}

} // namespace ddplint::runtime
