// The audit's own NCCL communicator. It is non-blocking, and any error or missed deadline aborts
// it, which also ends its kernel on the GPU. An aborted communicator refuses further work.
//
// NCCL_COMM_BLOCKING=1, in the environment or in nccl.conf, overrules the request not to block.
// NCCL reads it once for the whole process, so it cannot be unset for this communicator alone.
// The calls that would then wait for a peer are therefore made on a thread of their own.
#pragma once

#include "gpu/call_thread.h"
#include "gpu/waiting.h"

#include <nccl.h>

#include <cstdint>

namespace ddplint::runtime {

ncclUniqueId makeUniqueId();

class Communicator {
public:
  /// Returns once all ranks have joined.
  Communicator(int device, int rank, int ranks, const ncclUniqueId &id, const Deadline &deadline);
  /// Aborts, since an orderly end would wait for peers that may be gone.
  ~Communicator() { abort(); }
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;

  /// In place, in device memory. Returns once `stream` is idle.
  void maxReduce(std::int64_t *values, std::size_t count, cudaStream_t stream,
                 const Deadline &deadline);

private:
  template <class Call> void callWithin(const Deadline &deadline, const char *name, Call call);
  bool isReady(const char *what) const;
  void abort() noexcept;

  /// Shared with the thread, whose call may outlive this object.
  std::shared_ptr<ncclComm_t> handle_ = std::make_shared<ncclComm_t>(nullptr);
  /// One for all calls, since NCCL keeps a call in progress in the storage of the calling thread.
  CallThread thread_;
  bool in_call_ = false;
  bool aborted_ = false;
};

} // namespace ddplint::runtime
