// The CUDA side of the C interface.
#include "audit.h"
#include "gpu/communicator.h"
#include "gpu/digest_kernel.h"
#include "guarded.h"

#include <cstring>
#include <limits>

namespace ddplint::runtime {
namespace {

/// Device memory with a pinned twin. A copy to or from ordinary memory could block past a deadline.
class Staging {
public:
  /// Outgrown blocks are kept, since freeing one waits for all work on the device.
  void reserve(std::size_t bytes) {
    if (bytes <= capacity_)
      return;
    Block &block = blocks_.emplace_back();
    capacity_ = 0;
    check(cudaMalloc(&block.device, 2 * bytes), "cudaMalloc");
    check(cudaMallocHost(&block.host, 2 * bytes), "cudaMallocHost");
    capacity_ = 2 * bytes;
  }

  template <class T> T *upload(std::span<const T> values, cudaStream_t stream) {
    reserve(values.size_bytes());
    const Block &block = blocks_.back();
    std::memcpy(block.host, values.data(), values.size_bytes());
    check(cudaMemcpyAsync(block.device, block.host, values.size_bytes(), cudaMemcpyHostToDevice,
                          stream),
          "cudaMemcpyAsync");
    return static_cast<T *>(block.device);
  }

  template <class T>
  void download(std::span<T> values, cudaStream_t stream, const Deadline &deadline,
                const char *what) {
    const Block &block = blocks_.back();
    check(cudaMemcpyAsync(block.host, block.device, values.size_bytes(), cudaMemcpyDeviceToHost,
                          stream),
          "cudaMemcpyAsync");
    deadline.await(what, [&] { return isIdle(stream); });
    std::memcpy(values.data(), block.host, values.size_bytes());
  }

  void release() {
    for (const Block &block : blocks_) {
      cudaFree(block.device);
      cudaFreeHost(block.host);
    }
  }

private:
  struct Block {
    void *device = nullptr;
    void *host = nullptr;
  };
  std::vector<Block> blocks_;
  std::size_t capacity_ = 0;
};

class GpuDevice final : public Device {
public:
  GpuDevice(int device, int rank, int ranks, const ncclUniqueId &id, Seconds limit)
      : device_(select(device)), limit_(limit),
        communicator_(device, rank, ranks, id, Deadline(limit)) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
  }

  /// After a failure the GPU may be stuck or may still write to the memory, so that is left alone.
  ~GpuDevice() override {
    if (failed_)
      return;
    table_.release();
    values_.release();
    cudaStreamDestroy(stream_);
  }

  void digest(std::span<const TableRow> table, std::uint64_t chunks, void *job_stream,
              std::span<std::uint64_t> digests) override {
    if (chunks > std::numeric_limits<std::int32_t>::max())
      throw std::runtime_error("the gradients are too large for one launch");
    attempt([&](const Deadline &deadline) {
      auto *const stream = static_cast<cudaStream_t>(job_stream);
      std::ranges::fill(digests, 0);
      const TableRow *rows = table_.upload(table, stream);
      std::uint64_t *sums = values_.upload<std::uint64_t>(digests, stream);
      check(launchDigest(rows, table.size(), static_cast<unsigned>(chunks), sums, stream),
            "the digest's launch");
      values_.download(digests, stream, deadline, "the digest");
    });
  }

  void maxReduce(std::span<std::int64_t> values) override {
    attempt([&](const Deadline &deadline) {
      communicator_.maxReduce(values_.upload<std::int64_t>(values, stream_), values.size(), stream_,
                              deadline);
      values_.download(values, stream_, deadline, "the copy of the audit's result");
    });
  }

private:
  static int select(int device) {
    check(cudaSetDevice(device), "cudaSetDevice");
    return device;
  }

  template <class Work> void attempt(Work work) {
    if (failed_)
      throw std::runtime_error("the audit has failed before, and cannot go on");
    failed_ = true;
    select(device_);
    work(Deadline(limit_));
    failed_ = false;
  }

  int device_;
  Seconds limit_;
  Communicator communicator_;
  cudaStream_t stream_ = nullptr;
  Staging table_;
  Staging values_;
  bool failed_ = false;
};

} // namespace
} // namespace ddplint::runtime

using namespace ddplint::runtime;

static_assert(sizeof(ncclUniqueId) == 128, "the C interface promises this size");

int ddplint_nccl_unique_id(char *id) {
  return guarded([&] { std::ranges::copy(makeUniqueId().internal, id); });
}

Audit *ddplint_audit_open_nccl(int device, int rank, int ranks, const char *id,
                               double deadline_seconds) {
  Audit *audit = nullptr;
  guarded([&] {
    ncclUniqueId unique;
    std::memcpy(&unique, id, sizeof unique);
    audit = new Audit(
        std::make_unique<GpuDevice>(device, rank, ranks, unique, Seconds(deadline_seconds)));
  });
  return audit;
}
