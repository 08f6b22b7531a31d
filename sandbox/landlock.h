// Landlock, by which the kernel itself confines a process. Both the preloaded library and the
// command use it. The numbers are here since a build machine's headers may be older than the
// kernel.
#pragma once

#include <array>
#include <cstdint>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace ddplint::landlock {

/// Folders with the sockets that answer for users' and hosts' names, and those of NVIDIA's driver.
inline constexpr std::array kSystemSockets{"/run/nscd",
                                           "/var/lib/sss/pipes",
                                           "/run/systemd/resolve",
                                           "/run/systemd/userdb",
                                           "/tmp/nvidia-mps",
                                           "/run/nvidia-persistenced",
                                           "/run/nvidia-fabricmanager"};

/// The version of Landlock that first has each thing.
enum Since : std::uint8_t {
  kMovesSince = 2,
  kTruncationSince = 3,
  kTcpSince = 4,
  kScopesSince = 6,
  kSocketFilesSince = 9,
  kUdpSince = 10,
};

inline constexpr std::uint64_t kWriteFile = 1U << 1;
/// Removing, making and moving entries of every kind.
inline constexpr std::uint64_t kChangeFolder = 0x3FF0;
inline constexpr std::uint64_t kTruncate = 1U << 14;
inline constexpr std::uint64_t kUseSocketFile = 1U << 16;
inline constexpr std::uint64_t kConnectTcp = 1U << 1, kSendUdp = 1U << 3;
inline constexpr std::uint64_t kAbstractSockets = 1U << 0, kSignals = 1U << 1;

inline constexpr long kCreateRuleset = 444, kAddRule = 445, kRestrictSelf = 446;

/// -1, with `errno` set, if this kernel has none.
inline long version() { return syscall(kCreateRuleset, nullptr, 0UL, 1U); }

/// What is forbidden, unless a rule allows it.
struct Forbidden {
  std::uint64_t files = 0;
  std::uint64_t network = 0;
  std::uint64_t outside = 0; ///< What may reach only processes under the same rules.
};

class Rules {
public:
  explicit Rules(const Forbidden &forbidden)
      : files_(forbidden.files),
        descriptor_(static_cast<int>(syscall(kCreateRuleset, &forbidden, sizeof forbidden, 0U))) {}
  ~Rules() { close(descriptor_); }
  Rules(const Rules &) = delete;
  Rules &operator=(const Rules &) = delete;

  /// For the path and all below it. Does nothing if there is no such path.
  void allow(const char *path, std::uint64_t access) const {
    const struct __attribute__((packed)) {
      std::uint64_t access;
      int parent;
    } rule{access & files_, open(path, O_PATH | O_CLOEXEC)};
    syscall(kAddRule, descriptor_, 1, &rule, 0U);
    close(rule.parent);
  }

  /// For this thread and all that it starts. Returns false, with `errno` set, if that fails.
  bool enforce() const {
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(kRestrictSelf, descriptor_, 0U) == 0;
  }

private:
  std::uint64_t files_;
  int descriptor_;
};

} // namespace ddplint::landlock
