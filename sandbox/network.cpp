// Lets a sandboxed process connect only to ports on which the job itself listens.
#include "replace.h"
#include "view.h"

#include <arpa/inet.h>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

using ddplint::sandbox::folder;

namespace {

bool isInternet(const sockaddr *address) {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

bool isThisMachine(const sockaddr *address) {
  std::uint32_t number = 0;
  if (address->sa_family == AF_INET6) {
    const in6_addr &full = reinterpret_cast<const sockaddr_in6 *>(address)->sin6_addr;
    if (!IN6_IS_ADDR_V4MAPPED(&full))
      return IN6_IS_ADDR_LOOPBACK(&full) || IN6_IS_ADDR_UNSPECIFIED(&full);
    number = full.s6_addr32[3];
  } else {
    number = reinterpret_cast<const sockaddr_in *>(address)->sin_addr.s_addr;
  }
  return number == INADDR_ANY || ntohl(number) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/// Both families keep the port in the same place.
std::string markerOf(const sockaddr *address) {
  const int port = ntohs(reinterpret_cast<const sockaddr_in *>(address)->sin_port);
  return std::string(folder()) + "/ports/" + std::to_string(port);
}

} // namespace

REPLACE(int, listen, int socket, int backlog) {
  const int result = ORIGINAL(listen)(socket, backlog);
  sockaddr_storage storage{};
  auto *address = reinterpret_cast<sockaddr *>(&storage);
  socklen_t size = sizeof storage;
  if (result == 0 && folder() != nullptr && getsockname(socket, address, &size) == 0 &&
      isInternet(address))
    close(open(markerOf(address).c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR));
  return result;
}

REPLACE(int, connect, int socket, const sockaddr *address, socklen_t size) {
  if (folder() != nullptr && isInternet(address) &&
      !(isThisMachine(address) && access(markerOf(address).c_str(), F_OK) == 0)) {
    errno = ENETUNREACH;
    return -1;
  }
  return ORIGINAL(connect)(socket, address, size);
}
