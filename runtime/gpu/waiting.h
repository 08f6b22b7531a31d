// Every wait for the GPU or for a peer is a poll with a deadline, so none can last for ever.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace ddplint::runtime {

using Seconds = std::chrono::duration<double>;

inline void check(cudaError_t status, const char *call) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string(call) + " failed: " + cudaGetErrorString(status));
}

inline bool isIdle(cudaStream_t stream) {
  const cudaError_t status = cudaStreamQuery(stream);
  if (status != cudaErrorNotReady)
    check(status, "cudaStreamQuery");
  return status == cudaSuccess;
}

class Deadline {
public:
  explicit Deadline(Seconds limit) : limit_(limit) {}

  /// Throws if `done` is still false when the time since construction is used up.
  template <class Done> void await(const char *what, Done done) const {
    constexpr Seconds kFirstPause(20e-6);
    constexpr Seconds kLongestPause(2e-3);
    for (Seconds pause = kFirstPause; !done(); pause = std::min(2 * pause, kLongestPause)) {
      if (Clock::now() - start_ > limit_) {
        std::ostringstream message;
        message << what << " did not finish within " << limit_.count() << " s";
        throw std::runtime_error(message.str());
      }
      std::this_thread::sleep_for(pause);
    }
  }

private:
  using Clock = std::chrono::steady_clock;
  Seconds limit_;
  Clock::time_point start_ = Clock::now();
};

} // namespace ddplint::runtime
