// The audit's own NCCL communicator. It is non-blocking, and any error or missed deadline aborts
// it, which also ends its kernel on the GPU. An aborted communicator refuses further work.
#pragma once

#include "gpu/waiting.h"

#include <nccl.h>

#include <cstdint>

namespace ddplint::runtime {

ncclUniqueId makeUniqueId();

class Communicator {
public:
  /// On the current device. Returns once all ranks have joined.
  Communicator(int rank, int ranks, const ncclUniqueId &id, const Deadline &deadline);
  /// Aborts, since an orderly end would wait for peers that may be gone.
  ~Communicator() { abort(); }
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;

  /// In place, in device memory. Returns once `stream` is idle.
  void maxReduce(std::int64_t *values, std::size_t count, cudaStream_t stream,
                 const Deadline &deadline);

private:
  bool isReady(const char *what) const;
  void abort() noexcept;

  ncclComm_t handle_ = nullptr;
};

} // namespace ddplint::runtime
