#include "client/lib/lookup.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gpukeeper/errors.h"

namespace gpukeeper::internal {

absl::StatusOr<std::vector<std::string>> LookUp(const std::string& address) {
  if (address.starts_with("unix:") || address.starts_with('[')) return std::vector(1, address);
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
    const absl::Status failure =
        MakeError(absl::StatusCode::kUnavailable,
                  std::format("Cannot look up {}: {}.", host, gai_strerror(error)), kCannotConnect);
    return error == EAI_NONAME || error == EAI_NODATA ? WithUnknownHost(failure) : failure;
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(first, freeaddrinfo);
  std::map<int, std::vector<std::string>> by_family;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0)
      continue;
    const std::string number = text.data();
    by_family[entry->ai_family].push_back(
        (entry->ai_family == AF_INET6 ? "[" + number + "]" : number) + address.substr(colon));
  }
  // One family, or a node that has both would count twice.
  return by_family.contains(AF_INET) ? by_family[AF_INET] : by_family[AF_INET6];
}

}  // namespace gpukeeper::internal
