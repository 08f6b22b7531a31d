// Lets a sandboxed process reach only the ports and Unix sockets that the job itself made.
#include "landlock.h"
#include "replace.h"
#include "view.h"

#include <algorithm>
#include <arpa/inet.h>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <sys/syscall.h>
#include <sys/un.h>

using namespace ddplint::sandbox;

namespace {

constexpr socklen_t kPathOffset = offsetof(sockaddr_un, sun_path);

/// A copy of a socket's address.
class Address {
public:
  Address(const void *given, socklen_t size)
      : size_(given != nullptr ? std::min<socklen_t>(size, sizeof storage_) : 0) {
    if (given != nullptr)
      std::memcpy(&storage_, given, size_);
  }
  ~Address() {
    if (directory_ >= 0)
      close(directory_);
  }
  Address(const Address &) = delete;
  Address &operator=(const Address &) = delete;

  sockaddr *get() { return size_ != 0 ? as<sockaddr>() : nullptr; }
  socklen_t size() const { return size_; }

  bool isInternet() const { return family() == AF_INET || family() == AF_INET6; }
  bool isUnix() const { return family() == AF_UNIX && size_ > kPathOffset; }
  bool isFile() { return isUnix() && *file() != '\0'; }
  const char *file() { return as<sockaddr_un>()->sun_path; }

  /// For `noteMade`: the port with its protocol, or the abstract name.
  std::string describe(int socket) {
    if (isUnix())
      return "socket " + std::string(file(), size_ - kPathOffset);
    int type = 0;
    socklen_t size = sizeof type;
    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size);
    return "port " + std::to_string(type) + " " + std::to_string(port());
  }

  /// Only an address of this machine can be bound.
  bool isThisMachine() {
    Address any_port(&storage_, size_);
    any_port.port() = 0;
    const int probe = socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool is_bound = syscall(SYS_bind, probe, any_port.get(), size_) == 0;
    close(probe);
    return is_bound && !isMulticast();
  }

  /// A private path is often too long for an address, so its directory goes by a descriptor.
  void redirect(const std::string &path) {
    const Bypass bypass;
    const std::size_t slash = path.rfind('/');
    if (path.size() >= sizeof(sockaddr_un::sun_path))
      directory_ = open(path.substr(0, slash).c_str(), O_PATH | O_CLOEXEC);
    setFile(directory_ >= 0 ? nameOf(directory_) + path.substr(slash) : path);
  }

  void setFile(const std::string &path) {
    storage_ = {.ss_family = AF_UNIX};
    size_ = kPathOffset + path.copy(as<sockaddr_un>()->sun_path, sizeof(sockaddr_un::sun_path));
  }

private:
  template <class Kind> Kind *as() { return reinterpret_cast<Kind *>(&storage_); }
  int family() const { return storage_.ss_family; }
  /// Both families keep the port in the same place.
  in_port_t &port() { return as<sockaddr_in>()->sin_port; }
  bool isMulticast() {
    return family() == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&as<sockaddr_in6>()->sin6_addr)
                                : ntohl(as<sockaddr_in>()->sin_addr.s_addr) >= INADDR_UNSPEC_GROUP;
  }

  sockaddr_storage storage_{};
  socklen_t size_;
  int directory_ = -1;
};

void noteOwnAddress(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  if (folder() == nullptr || syscall(SYS_getsockname, socket, &storage, &size) != 0)
    return;
  if (Address own(&storage, size); own.isInternet() || (own.isUnix() && !own.isFile()))
    noteMade(own.describe(socket));
}

/// A link with the name that the job gave a socket's file, which `getsockname` must give back.
std::string noteOfName(int socket, const Bypass &bypass) {
  return bypass.view + "/made/" + linkAt(nameOf(socket));
}

/// The name of the file that holds the code at `caller`; empty if there is none.
std::string_view libraryOf(void *caller) {
  Dl_info library{};
  const std::string_view path = dladdr(caller, &library) != 0 ? library.dli_fname : "";
  return path.substr(path.rfind('/') + 1);
}

/// Whether the code at `caller` is in one of the libraries by which real ranks talk to each other.
bool isTrusted(void *caller) {
  const Bypass bypass;
  const std::string lines = textOf(bypass.view + "/trusted");
  if (lines.empty())
    return false;
  const std::string_view name = libraryOf(caller);
  for (std::size_t start = 0, end = 0; (end = lines.find('\n', start)) != std::string::npos;
       start = end + 1)
    if (name.starts_with(lines.substr(start, end - start)))
      return true;
  return false;
}

/// Sends `address` through the view. Returns 0, or the errno value with which to refuse it.
int admit(int socket, Address &address, void *caller) {
  if (folder() == nullptr || !(address.isInternet() || address.isUnix()))
    return 0;
  if (address.isInternet())
    return (wasMade(address.describe(socket)) && address.isThisMachine()) || isTrusted(caller)
               ? 0
               : ENETUNREACH;
  if (!address.isFile())
    return wasMade(address.describe(socket)) || isTrusted(caller) ? 0 : ECONNREFUSED;
  const Name name{AT_FDCWD, address.file()};
  const std::string path = canonical(name);
  if (path.empty())
    return ENOENT;
  if (std::ranges::any_of(ddplint::landlock::kSystemSockets,
                          [&](const char *own) { return path.starts_with(own); }))
    return 0;
  // A real socket that the job moved is still the real one.
  const std::string place = forReading(name).path();
  if (!place.starts_with(Bypass().root + '/'))
    return ECONNREFUSED;
  address.redirect(place);
  return 0;
}

ssize_t sendMessage(int socket, const msghdr &given, int flags, void *caller) {
  Address address(given.msg_name, given.msg_namelen);
  if (const int refusal = admit(socket, address, caller))
    return failWith(refusal);
  msghdr message = given;
  message.msg_name = address.get();
  message.msg_namelen = address.size();
  const ssize_t sent = syscall(SYS_sendmsg, socket, &message, flags);
  if (sent >= 0 && address.isInternet())
    noteOwnAddress(socket); // The first datagram gives the socket a port, to which answers go.
  return sent;
}

} // namespace

REPLACE(int, bind, int socket, const sockaddr *given, socklen_t size) {
  Address address(given, size);
  const std::string name = folder() != nullptr && address.isFile() ? address.file() : "";
  if (!name.empty())
    address.redirect(forCreating({AT_FDCWD, name.c_str()}).path());
  if (ORIGINAL(bind)(socket, address.get(), address.size()) != 0)
    return -1;
  noteOwnAddress(socket);
  if (!name.empty()) {
    const Bypass bypass;
    [[maybe_unused]] const int noted = symlink(name.c_str(), noteOfName(socket, bypass).c_str());
  }
  return 0;
}

REPLACE(int, listen, int socket, int backlog) {
  const int result = ORIGINAL(listen)(socket, backlog);
  if (result == 0)
    noteOwnAddress(socket);
  // Torch listens only for other ranks.
  if (folder() != nullptr && libraryOf(__builtin_return_address(0)).starts_with("libtorch"))
    noteLaunch();
  return result;
}

REPLACE(int, getsockname, int socket, sockaddr *address, socklen_t *size) {
  const socklen_t room = *size;
  const int result = ORIGINAL(getsockname)(socket, address, size);
  if (result != 0 || folder() == nullptr || room < kPathOffset || address->sa_family != AF_UNIX)
    return result;
  const Bypass bypass;
  if (const std::string name = linkAt(noteOfName(socket, bypass)); !name.empty()) {
    Address named(nullptr, 0);
    named.setFile(name);
    *size = named.size() + 1;
    std::memcpy(address, named.get(), std::min(room, *size));
  }
  return 0;
}

REPLACE(int, connect, int socket, const sockaddr *given, socklen_t size) {
  Address address(given, size);
  if (const int refusal = admit(socket, address, __builtin_return_address(0)))
    return failWith(refusal);
  const int result = ORIGINAL(connect)(socket, address.get(), address.size());
  if (result == 0)
    noteOwnAddress(socket);
  return result;
}

REPLACE(ssize_t, sendto, int socket, void *data, size_t bytes, int flags, sockaddr *to,
        socklen_t size) {
  if (to == nullptr)
    return ORIGINAL(sendto)(socket, data, bytes, flags, to, size);
  iovec part{data, bytes};
  return sendMessage(socket,
                     {.msg_name = to, .msg_namelen = size, .msg_iov = &part, .msg_iovlen = 1},
                     flags, __builtin_return_address(0));
}

REPLACE(ssize_t, sendmsg, int socket, const msghdr *message, int flags) {
  if (message->msg_name == nullptr)
    return ORIGINAL(sendmsg)(socket, message, flags);
  return sendMessage(socket, *message, flags, __builtin_return_address(0));
}

/// It may send fewer messages than it is given.
REPLACE(int, sendmmsg, int socket, mmsghdr *messages, unsigned count, int flags) {
  if (count == 0)
    return 0;
  const ssize_t sent = sendMessage(socket, messages->msg_hdr, flags, __builtin_return_address(0));
  messages->msg_len = static_cast<unsigned>(sent);
  return sent < 0 ? -1 : 1;
}
