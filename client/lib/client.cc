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

}  // namespace

absl::Status internal::Delete(Connection& connection, const v1::Context& context,
                              const CallOptions& options) {
  v1::DeleteContextRequest request;
  request.set_name(context.name());
  return connection.DeleteContext(request, options).Get().status();
}

absl::Status internal::Delete(Connection& connection, const v1::Buffer& buffer,
                              const CallOptions& options) {
  v1::DeleteBufferRequest request;
  request.set_name(buffer.name());
  return connection.DeleteBuffer(request, options).Get().status();
}

absl::StatusOr<Client> Client::Connect(const ConnectionOptions& options) {
  absl::StatusOr<std::shared_ptr<Connection>> connection = MakeConnection(options);
  if (!connection.ok()) return connection.status();
  return Client(*std::move(connection));
}

absl::StatusOr<ContextHandle> Client::CreateOwned(v1::CreateContextRequest request,
                                                  const CallOptions& options) const {
  if (request.context_id().empty()) request.set_context_id(RandomId("context"));
  return Own(connection_, CreateContext(request, options));
}

absl::StatusOr<BufferHandle> Client::CreateOwned(v1::CreateBufferRequest request,
                                                 const CallOptions& options) const {
  if (request.buffer_id().empty()) request.set_buffer_id(RandomId("buffer"));
  return Own(connection_, CreateBuffer(request, options));
}

}  // namespace gpukeeper
