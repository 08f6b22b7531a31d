// Stands in for CUDA, NCCL and the kernel's launch, with a thread for each rank.
//
// It is as awkward as the real ones may be. Work in a stream happens only as the stream is polled;
// an all-reduce enters its stream only after the communicator has been polled a few times; and a
// call that breaks their rules is counted in "misuse".
#include "ddplint_runtime.h"
#include "gpu/digest_kernel.h"

#include <nccl.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

struct CUstream_st {
  std::deque<std::function<bool()>> work; ///< Each returns whether it is done.
};

struct ncclComm {
  int ranks = 0;
  int polls_left = 0;
  std::size_t reductions = 0;
  std::function<void()> launch;
  bool aborted = false;
};

namespace {

constexpr int kPollsInProgress = 3;

struct Reduction {
  std::vector<std::int64_t> values;
  int joined = 0;
};

struct World {
  std::set<std::string> faults;
  std::map<std::string, int> counts;
  std::deque<ncclComm> communicators;
  std::deque<CUstream_st> streams;
  std::map<std::size_t, Reduction> reductions;
  std::map<void *, std::vector<char>> device_memory;
  std::map<void *, std::vector<char>> pinned_memory;
} world;
std::mutex mutex;
std::condition_variable mended;
thread_local CUstream_st default_stream;

/// Holds the lock for one call, and counts it.
struct Call {
  explicit Call(const char *name) : lock(mutex), fails(world.faults.contains(name)) {
    ++world.counts[name];
  }
  std::lock_guard<std::mutex> lock;
  bool fails;
};

/// As under NCCL_COMM_BLOCKING=1 when a peer does not come.
void blockWhileBroken() {
  std::unique_lock lock(mutex);
  mended.wait(lock, [] { return !world.faults.contains("blocking"); });
}

void require(bool rule) { world.counts["misuse"] += rule ? 0 : 1; }

CUstream_st &streamOf(cudaStream_t stream) { return stream != nullptr ? *stream : default_stream; }

bool holds(const std::map<void *, std::vector<char>> &memory, const void *start,
           std::size_t bytes) {
  const auto block = memory.find(const_cast<void *>(start));
  return block != memory.end() && block->second.size() >= bytes;
}

cudaError_t allocate(const char *name, std::map<void *, std::vector<char>> &memory, void **pointer,
                     std::size_t bytes) {
  const Call call(name);
  if (call.fails)
    return cudaErrorMemoryAllocation;
  std::vector<char> block(bytes, '\xa5');
  *pointer = block.data();
  memory[*pointer] = std::move(block);
  return cudaSuccess;
}

cudaError_t release(const char *name, std::map<void *, std::vector<char>> &memory, void *pointer) {
  const Call call(name);
  require(memory.erase(pointer) == 1);
  return cudaSuccess;
}

void enqueueReduction(ncclComm &communicator, std::int64_t *values, std::size_t count,
                      CUstream_st &stream) {
  Reduction &reduction = world.reductions[communicator.reductions++];
  stream.work.emplace_back([=, &reduction] {
    if (reduction.joined++ == 0)
      reduction.values.assign(values, values + count);
    require(reduction.values.size() == count);
    for (std::size_t index = 0; index < std::min(count, reduction.values.size()); ++index)
      reduction.values[index] = std::max(reduction.values[index], values[index]);
    return true;
  });
  stream.work.emplace_back([=, &reduction, &communicator] {
    if (reduction.joined == communicator.ranks)
      std::copy_n(reduction.values.begin(), std::min(count, reduction.values.size()), values);
    return reduction.joined == communicator.ranks || communicator.aborted;
  });
}

} // namespace

DDPLINT_API void stand_in_reset() {
  const std::lock_guard lock(mutex);
  world = {};
  default_stream = {};
}

/// A function's name, "stuck stream", "blocking" or "remote error".
DDPLINT_API void stand_in_break(const char *fault) {
  const std::lock_guard lock(mutex);
  world.faults.insert(fault);
}

DDPLINT_API void stand_in_mend() {
  const std::lock_guard lock(mutex);
  world.faults.clear();
  mended.notify_all();
}

DDPLINT_API int stand_in_count(const char *name) {
  const std::lock_guard lock(mutex);
  return world.counts[name];
}

const char *cudaGetErrorString(cudaError_t /*error*/) { return "a CUDA error of the stand-in"; }

cudaError_t cudaSetDevice(int /*device*/) {
  return Call("cudaSetDevice").fails ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, std::size_t bytes) {
  return allocate("cudaMalloc", world.device_memory, pointer, bytes);
}

cudaError_t cudaMallocHost(void **pointer, std::size_t bytes) {
  return allocate("cudaMallocHost", world.pinned_memory, pointer, bytes);
}

cudaError_t cudaFree(void *pointer) { return release("cudaFree", world.device_memory, pointer); }

cudaError_t cudaFreeHost(void *pointer) {
  return release("cudaFreeHost", world.pinned_memory, pointer);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  const Call call("cudaStreamCreateWithFlags");
  require(flags == cudaStreamNonBlocking); // Or it would wait for the job's default stream.
  *stream = &world.streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call("cudaStreamDestroy");
  require(stream->work.empty());
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Call call("cudaMemcpyAsync");
  const bool up = kind == cudaMemcpyHostToDevice;
  require(holds(world.device_memory, up ? to : from, bytes));
  require(holds(world.pinned_memory, up ? from : to, bytes));
  streamOf(stream).work.emplace_back([=] { return std::memcpy(to, from, bytes) != nullptr; });
  return call.fails ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call("cudaStreamQuery");
  auto &work = streamOf(stream).work;
  if (call.fails)
    return cudaErrorIllegalAddress;
  if (!work.empty() && !world.faults.contains("stuck stream") && work.front()())
    work.pop_front();
  return work.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t ddplint::runtime::launchDigest(const TableRow *table, std::size_t rows, unsigned chunks,
                                           std::uint64_t *digests, cudaStream_t stream) {
  const Call call("launchDigest");
  require(chunks > 0 && holds(world.device_memory, table, rows * sizeof *table) &&
          holds(world.device_memory, digests, rows * sizeof *digests));
  streamOf(stream).work.emplace_back([=] {
    for (unsigned block = 0; block < chunks; ++block)
      for (unsigned thread = 0; thread < kBlockThreads; ++thread) {
        const Share share = digestShare(table, rows, block, thread, kBlockThreads);
        digests[share.row] += share.sum;
      }
    return true;
  });
  return call.fails ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

const char *ncclGetErrorString(ncclResult_t /*result*/) { return "an NCCL error of the stand-in"; }

const char *ncclGetLastError(ncclComm_t /*communicator*/) { return "its last warning"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = {};
  id->internal[sizeof *id - 1] = 1; // Lost if someone takes the id for a C string.
  return Call("ncclGetUniqueId").fails ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *communicator, int ranks, ncclUniqueId id,
                                    int /*rank*/, ncclConfig_t *config) {
  blockWhileBroken();
  const Call call("ncclCommInitRankConfig");
  require(config->blocking == 0 && id.internal[sizeof id - 1] == 1);
  if (call.fails)
    return ncclInvalidUsage;
  *communicator = &world.communicators.emplace_back(ncclComm{ranks, kPollsInProgress});
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state) {
  const Call call("ncclCommGetAsyncError");
  require(!communicator->aborted);
  const bool all_joined = std::ssize(world.communicators) >= communicator->ranks;
  if (all_joined && communicator->polls_left > 0 && --communicator->polls_left == 0 &&
      communicator->launch)
    communicator->launch();
  *state = communicator->polls_left > 0            ? ncclInProgress
           : world.faults.contains("remote error") ? ncclRemoteError
                                                   : ncclSuccess;
  return call.fails ? ncclInternalError : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  blockWhileBroken();
  const Call call("ncclAllReduce");
  require(!communicator->aborted && communicator->polls_left == 0);
  require(from == to && type == ncclInt64 && operation == ncclMax);
  require(holds(world.device_memory, to, count * sizeof(std::int64_t)));
  if (call.fails)
    return ncclSystemError;
  communicator->polls_left = kPollsInProgress;
  communicator->launch = [=] {
    enqueueReduction(*communicator, static_cast<std::int64_t *>(to), count, streamOf(stream));
  };
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Call call("ncclCommAbort");
  require(!communicator->aborted);
  communicator->aborted = true;
  return ncclSuccess;
}
