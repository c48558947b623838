#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_HANDLE_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_HANDLE_H_

#include <memory>
#include <string>
#include <utility>

#include "gpukeeper/connection.h"

namespace gpukeeper {

namespace internal {
absl::Status Delete(Connection& connection, const v1::Context& context, const CallOptions& options);
absl::Status Delete(Connection& connection, const v1::Buffer& buffer, const CallOptions& options);
}  // namespace internal

// Deletes a resource on the daemon when it goes out of scope. That waits for the daemon and drops
// any error, so call Delete where either matters. Move-only, and for one thread at a time.
//
// It knows only the name. It does not keep an idle context alive, and if the resource has ended and
// another has taken its id, it deletes that one.
template <typename Resource>
class Handle {
 public:
  Handle(std::shared_ptr<Connection> connection, Resource resource)
      : connection_(std::move(connection)), resource_(std::move(resource)) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle other) noexcept {
    std::swap(connection_, other.connection_);
    std::swap(resource_, other.resource_);
    return *this;
  }
  ~Handle() { Delete().IgnoreError(); }

  const std::string& name() const { return resource_.name(); }
  // As it was when created.
  const Resource& resource() const { return resource_; }

  // One that is gone already counts as deleted. After a failure, the handle still owns it.
  absl::Status Delete(const CallOptions& options = {}) {
    if (connection_ == nullptr) return absl::OkStatus();
    absl::Status status = internal::Delete(*connection_, resource_, options);
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    Disown();
    return absl::OkStatus();
  }

  // Leaves the resource on the daemon.
  void Disown() { connection_ = nullptr; }

 private:
  std::shared_ptr<Connection> connection_;
  Resource resource_;
};

using ContextHandle = Handle<v1::Context>;
using BufferHandle = Handle<v1::Buffer>;

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_HANDLE_H_
