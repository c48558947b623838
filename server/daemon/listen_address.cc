#include "server/daemon/listen_address.h"

#include <asio/ip/address.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

// Empty unless it is an IP address, localhost or empty.
std::optional<asio::ip::address> ParseHost(std::string_view host) {
  if (host.empty()) return asio::ip::address_v6::any();
  if (host == "localhost") return asio::ip::address_v4::loopback();
  // Asio stops at a NUL, and takes anything after a '%'.
  if (Printable(host, host.size()) != host) return std::nullopt;
  std::error_code invalid;
  const asio::ip::address address =
      host.starts_with('[') && host.ends_with(']')
          ? asio::ip::address(asio::ip::make_address_v6(host.substr(1, host.size() - 2), invalid))
          : asio::ip::address(asio::ip::make_address_v4(host, invalid));
  return invalid ? std::nullopt : std::optional(address);
}

}  // namespace

std::string ListenAddress::Format(int bound_port) const {
  // gRPC takes this for IPv4 as well.
  if (host.empty()) return std::format("[::]:{}", bound_port);
  return std::format("{}:{}", host.contains(':') ? "[" + host + "]" : host, bound_port);
}

Result<std::optional<ListenAddress>> ParseListenAddress(const ListenFlags& flags) {
  const std::string_view address = flags.address;
  if (address.empty()) return std::nullopt;
  const size_t colon = address.rfind(':');
  const auto port = colon == std::string_view::npos
                        ? std::nullopt
                        : ParseNumber<uint16_t>(address.substr(colon + 1));
  const std::string_view host = address.substr(0, colon);
  const std::optional<asio::ip::address> ip = ParseHost(host);
  if (!port || !ip) {
    return Fail(Reason::kInvalidArgument,
                "{} must be HOST:PORT with an IP address or localhost, such as 127.0.0.1:9470 or "
                "[::1]:9470, or :PORT for every address, but is {}.",
                flags.flag, Quoted(address));
  }
  if (!ip->is_loopback() && !flags.has_certificates && !flags.insecure) {
    return Fail(Reason::kInvalidArgument,
                "{}={} would serve plaintext beyond loopback. Give --tls_dir and --policy, or {} "
                "to let anyone who reaches it see every job on the node.",
                flags.flag, address, flags.insecure_flag);
  }
  return ListenAddress{std::string(host.starts_with('[') ? host.substr(1, host.size() - 2) : host),
                       *port, flags.has_certificates && !flags.insecure};
}

}  // namespace gpukeeper
