#include "gpukeeper/client.h"

#include <algorithm>
#include <format>

#include "absl/random/random.h"
#include "client/lib/invalid.h"
#include "common/limits.h"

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

absl::Status RefuseDryRun(const auto& request) {
  if (!request.validate_only()) return absl::OkStatus();
  return internal::Invalid(
      "A dry run makes no lease to own. Call CreateLease or BatchCreateLeases.");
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

absl::StatusOr<LeaseHandle> Client::CreateOwned(v1::CreateLeaseRequest request,
                                                const CallOptions& options) const {
  if (absl::Status refused = RefuseDryRun(request); !refused.ok()) return refused;
  const bool unnamed = request.lease_id().empty();
  if (unnamed) request.set_lease_id(RandomId("lease"));
  absl::StatusOr<v1::Lease> created = CreateLease(request, options);
  if (created.ok()) return LeaseHandle(connection_, *std::move(created));
  if (unnamed && MayHaveLeaked(created.status()))
    AsyncDeleteLease(Naming<v1::DeleteLeaseRequest>("leases/" + request.lease_id()));
  return created.status();
}

absl::StatusOr<std::vector<LeaseHandle>> Client::CreateOwned(v1::BatchCreateLeasesRequest request,
                                                             const CallOptions& options) const {
  if (absl::Status refused = RefuseDryRun(request); !refused.ok()) return refused;
  const bool unnamed = request.batch_id().empty();
  if (unnamed) request.set_batch_id(RandomId("batch"));
  const absl::StatusOr<v1::BatchCreateLeasesResponse> created = BatchCreateLeases(request, options);
  if (created.ok()) {
    std::vector<LeaseHandle> handles;
    for (const v1::Lease& lease : created->leases()) handles.emplace_back(connection_, lease);
    return handles;
  }
  if (unnamed && MayHaveLeaked(created.status())) {
    const uint32_t count = request.count() > 0 ? request.count() : request.devices_size();
    for (uint32_t i = 0; i < std::min(count, kLargestBatch); ++i) {
      AsyncDeleteLease(
          Naming<v1::DeleteLeaseRequest>(std::format("leases/{}-{}", request.batch_id(), i)));
    }
  }
  return created.status();
}

}  // namespace gpukeeper
