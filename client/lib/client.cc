#include "gpukeeper/client.h"

#include <format>

#include "absl/random/random.h"

namespace gpukeeper {
namespace {

std::string RandomId(std::string_view kind) {
  return std::format("{}-{:016x}", kind, absl::Uniform<uint64_t>(absl::BitGen()));
}

template <typename Resource>
absl::StatusOr<Handle<Resource>> Own(std::shared_ptr<Connection> connection,
                                     absl::StatusOr<Resource> created) {
  if (!created.ok()) return created.status();
  return Handle<Resource>(std::move(connection), *std::move(created));
}

// Nobody else knows a random id, so what a call may have made without saying so must go.
bool MayHaveLeaked(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) ||
         ErrorReason(status) == kConnectionLost;
}

template <typename Request>
Request Naming(const std::string& name) {
  Request request;
  request.set_name(name);
  return request;
}

}  // namespace

absl::Status internal::Delete(Connection& connection, const v1::Context& context,
                              const CallOptions& options) {
  return connection.DeleteContext(Naming<v1::DeleteContextRequest>(context.name()), options)
      .Get()
      .status();
}

absl::Status internal::Delete(Connection& connection, const v1::Buffer& buffer,
                              const CallOptions& options) {
  return connection.DeleteBuffer(Naming<v1::DeleteBufferRequest>(buffer.name()), options)
      .Get()
      .status();
}

absl::StatusOr<Client> Client::Connect(const ConnectionOptions& options) {
  absl::StatusOr<std::shared_ptr<Connection>> connection = MakeConnection(options);
  if (!connection.ok()) return connection.status();
  return Client(*std::move(connection));
}

absl::StatusOr<ContextHandle> Client::CreateOwned(v1::CreateContextRequest request,
                                                  const CallOptions& options) const {
  const bool unnamed = request.context_id().empty();
  if (unnamed) request.set_context_id(RandomId("context"));
  auto owned = Own(connection_, CreateContext(request, options));
  if (unnamed && MayHaveLeaked(owned.status())) {
    AsyncDeleteContext(
        Naming<v1::DeleteContextRequest>(request.parent() + "/contexts/" + request.context_id()));
  }
  return owned;
}

absl::StatusOr<BufferHandle> Client::CreateOwned(v1::CreateBufferRequest request,
                                                 const CallOptions& options) const {
  const bool unnamed = request.buffer_id().empty();
  if (unnamed) request.set_buffer_id(RandomId("buffer"));
  auto owned = Own(connection_, CreateBuffer(request, options));
  if (unnamed && MayHaveLeaked(owned.status())) {
    AsyncDeleteBuffer(
        Naming<v1::DeleteBufferRequest>(request.parent() + "/buffers/" + request.buffer_id()));
  }
  return owned;
}

}  // namespace gpukeeper
