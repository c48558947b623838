#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CLIENT_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CLIENT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "gpukeeper/connection.h"
#include "gpukeeper/errors.h"
#include "gpukeeper/handle.h"
#include "gpukeeper/lease_handle.h"

namespace gpukeeper {

struct TransferOptions {
  // Where in the buffer the transfer begins.
  uint64_t offset_bytes = 0;
  // Called on the caller's thread after each chunk.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> on_progress;
  // The timeout is for each chunk.
  CallOptions call;
};

// Calls one gpukeeperd. Thread-safe, and cheap to copy.
class Client {
 public:
  // As MakeConnection.
  static absl::StatusOr<Client> Connect(const ConnectionOptions& options = {});

  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  // For each RPC in methods.h, a blocking form and one that returns at once:
  //   absl::StatusOr<v1::Pool> GetPool(const v1::GetPoolRequest&, const CallOptions& = {});
  //   Future<v1::Pool> AsyncGetPool(const v1::GetPoolRequest&, const CallOptions& = {});
#define GPUKEEPER_DECLARE(Service, Method, Response, Repeat)                   \
  absl::StatusOr<v1::Response> Method(const v1::Method##Request& request,      \
                                      const CallOptions& options = {}) const { \
    return Async##Method(request, options).Get();                              \
  }                                                                            \
  Future<v1::Response> Async##Method(const v1::Method##Request& request,       \
                                     const CallOptions& options = {}) const {  \
    return connection_->Method(request, options);                              \
  }
  GPUKEEPER_INTERNAL_METHODS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE

  // The watches of devices, events and leases return at once, and call the observer while the
  // result lives:
  //   Watch WatchDevices(const v1::WatchDevicesRequest&, const Observer<v1::WatchDevicesResponse>&,
  //                      const CallOptions& = {});
  // They reconnect for as long as it takes, and events resume where they stopped. The options'
  // timeout is how long a silence may last; by default, three heartbeats and a second.
#define GPUKEEPER_DECLARE(Service, Method)                                                         \
  Watch Method(const v1::Method##Request& request, const Observer<v1::Method##Response>& observer, \
               const CallOptions& options = {}) const {                                            \
    return connection_->Method(request, observer, options);                                        \
  }
  GPUKEEPER_INTERNAL_STREAMS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE

  // CreateContext and CreateBuffer, with a handle that deletes the result. A request without an id
  // gets a random one, which makes it safe to retry, and is followed by a delete if its outcome is
  // unknown. With an id that exists already, the handle takes that resource over.
  absl::StatusOr<ContextHandle> CreateOwned(v1::CreateContextRequest request,
                                            const CallOptions& options = {}) const;
  absl::StatusOr<BufferHandle> CreateOwned(v1::CreateBufferRequest request,
                                           const CallOptions& options = {}) const;

  // The same for leases, which the handles also renew. validate_only is INVALID_ARGUMENT.
  absl::StatusOr<LeaseHandle> CreateOwned(v1::CreateLeaseRequest request,
                                          const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<LeaseHandle>> CreateOwned(v1::BatchCreateLeasesRequest request,
                                                       const CallOptions& options = {}) const;

  // Copy a span of any size to or from the buffer called `buffer`, in chunks. The span is a
  // std::span, absl::Span, vector or array of a trivially copyable type. If it does not fit,
  // nothing is copied. After any other failure, part of it may have been.
  template <typename Span>
  absl::Status Upload(const std::string& buffer, const Span& data,
                      const TransferOptions& options = {}) const {
    return UploadBytes(buffer, BytesOf<const char>(data), options);
  }
  template <typename Span>
  absl::Status Download(const std::string& buffer, Span&& data,
                        const TransferOptions& options = {}) const {
    return DownloadBytes(buffer, BytesOf<char>(data), options);
  }

 private:
  template <typename Byte, typename Span>
  static absl::Span<Byte> BytesOf(Span& data) {
    using Element = std::remove_pointer_t<decltype(std::data(data))>;
    static_assert(std::is_trivially_copyable_v<Element>,
                  "only trivially copyable types can be copied as bytes");
    return {reinterpret_cast<Byte*>(std::data(data)), std::size(data) * sizeof(Element)};
  }

  absl::Status UploadBytes(const std::string& buffer, absl::Span<const char> data,
                           const TransferOptions& options) const;
  absl::Status DownloadBytes(const std::string& buffer, absl::Span<char> data,
                             const TransferOptions& options) const;

  std::shared_ptr<Connection> connection_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CLIENT_H_
