#include "device.h"

#include <algorithm>
#include <stdexcept>

namespace ddplint::runtime {
namespace {

class CpuDevice final : public Device {
public:
  explicit CpuDevice(ddplint_max_reduce reduce) : reduce_(reduce) {}

  void digest(std::span<const TableRow> table, std::uint64_t chunks, void * /*stream*/,
              std::span<std::uint64_t> digests) override {
    std::fill(digests.begin(), digests.end(), 0);
    for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) {
      const Share share = digestShare(table.data(), table.size(), chunk, 0, 1);
      digests[share.row] += share.sum;
    }
  }

  void maxReduce(std::span<std::int64_t> values) override {
    if (reduce_(values.data(), values.size()) != 0)
      throw std::runtime_error("the audit's all-reduce failed");
  }

private:
  ddplint_max_reduce reduce_;
};

} // namespace

std::unique_ptr<Device> openCpu(ddplint_max_reduce reduce) {
  return std::make_unique<CpuDevice>(reduce);
}

} // namespace ddplint::runtime
