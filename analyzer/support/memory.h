// How much memory processes take, and may take. It is measured and not capped with setrlimit,
// because hollow tensors map terabytes that they never touch.
#pragma once

#include <cstdint>
#include <string>
#include <sys/types.h>

namespace ddplint {

/// In bytes. Unless it was set, nine tenths of what the machine had to spare when first asked.
std::uint64_t memoryLimit();
void setMemoryLimit(std::uint64_t bytes);

/// "more than 2.0 GiB of memory", and how to change that.
std::string pastMemoryLimit();

/// Mapped files do not count, since the system can drop them. 0 if the process is gone.
std::uint64_t residentBytes(pid_t process);

/// As residentBytes, but a page that forks share is divided among them. Much slower.
std::uint64_t proportionalBytes(pid_t process);

} // namespace ddplint
