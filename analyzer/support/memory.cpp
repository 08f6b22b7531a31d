#include "support/memory.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <fstream>
#include <limits>
#include <optional>

namespace ddplint {
namespace {

std::atomic<std::uint64_t> memory_limit = 0;

/// The sum of two of the lines `Name: 12 kB` in a file of /proc.
std::optional<std::uint64_t> bytesIn(const std::string &path, std::string_view first,
                                     std::string_view second = "") {
  std::optional<std::uint64_t> bytes;
  std::ifstream file(path);
  for (std::string name; file >> name; file.ignore(std::numeric_limits<int>::max(), '\n'))
    if (std::uint64_t size = 0; (name == first || name == second) && file >> size)
      bytes = bytes.value_or(0) + size * 1024;
  return bytes;
}

std::uint64_t spareBytes() {
  std::uint64_t bytes = bytesIn("/proc/meminfo", "MemAvailable:").value_or(UINT64_MAX);
  // A container sees the whole machine's memory, and its own share only here.
  for (const char *path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (std::uint64_t share = 0; std::ifstream(path) >> share)
      bytes = std::min(bytes, share);
  return bytes;
}

} // namespace

std::uint64_t memoryLimit() {
  if (std::uint64_t unset = 0; memory_limit == unset)
    memory_limit.compare_exchange_strong(unset, spareBytes() / 10 * 9);
  return memory_limit;
}

void setMemoryLimit(std::uint64_t bytes) { memory_limit = bytes; }

std::string pastMemoryLimit() {
  std::array<char, 32> size{};
  std::snprintf(size.data(), size.size(), "%.3g", static_cast<double>(memoryLimit()) / (1 << 30));
  return std::string("more than ") + size.data() + " GiB of memory; --max-memory sets the limit";
}

std::uint64_t residentBytes(pid_t process) {
  return bytesIn("/proc/" + std::to_string(process) + "/status", "RssAnon:", "RssShmem:")
      .value_or(0);
}

std::uint64_t proportionalBytes(pid_t process) {
  const auto bytes =
      bytesIn("/proc/" + std::to_string(process) + "/smaps_rollup", "Pss_Anon:", "Pss_Shmem:");
  return bytes ? *bytes : residentBytes(process); // Linux has them since 5.3.
}

} // namespace ddplint
