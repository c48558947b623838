#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/limits.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_leases.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/async/gather.h"
#include "server/daemon/leases/grantor.h"
#include "server/daemon/leases/holders.h"

namespace gpukeeper::handlers {
namespace {

using Leases = std::vector<LeaseRecord>;

Result<LeaseRecord> FindLease(const Call& call, std::string_view text) {
  GK_ASSIGN(const ResourceName name, ParseName("name", text, kLeaseForm));
  return call.leases.Find(name.root);
}

Async<Holder> Resolve(const Call& call, Holder holder) {
  // Without trusted pids no process could be told to be the holder's.
  if (holder != Holder()) GK_CO_TRY(co_await call.facilities.host.CheckPids());
  if (!holder.process) co_return holder;
  GK_CO_ASSIGN(const ProcessIdentity process,
               co_await call.facilities.host.Resolve(*holder.process));
  holder.process = process.key;
  co_return holder;
}

v1::Lease WithExpiry(const Call& call, const LeaseRecord& lease) {
  v1::Lease out = ToProto(lease);
  *out.mutable_expire_time() = ToProto(WallTimeOf(call.leases.ExpiryOf(lease)));
  return out;
}

// Reads what the holders use now. A device that does not answer leaves that out.
asio::awaitable<std::vector<v1::Lease>> Describe(const Call& call, Leases leases) {
  std::vector<std::string> gpus;
  std::vector<v1::Lease> described;
  for (const LeaseRecord& lease : leases) {
    described.push_back(WithExpiry(call, lease));
    if (lease.state == LeaseRecord::State::kClaimed && !std::ranges::contains(gpus, lease.gpu))
      gpus.push_back(lease.gpu);
  }
  const auto measure = [&admission = call.admission](const std::string& gpu) {
    return admission.Measure(gpu);
  };
  const auto rooms = co_await Gather<Room>(call.loop, gpus, measure);
  const Result<> trusted = co_await call.facilities.host.CheckPids();
  std::map<std::string, uint64_t> use;
  for (const Result<Room>& room : rooms) {
    if (room && trusted) use.merge(room->Use());
  }
  for (size_t i = 0; i < leases.size(); ++i) {
    if (leases[i].state == LeaseRecord::State::kClaimed && use.contains(leases[i].id))
      described[i].set_used_bytes(use.at(leases[i].id));
  }
  co_return described;
}

template <typename Request>
Async<std::vector<v1::Lease>> Create(const Call& call, const Request& message,
                                     std::vector<std::string> ids, std::string batch_id,
                                     std::vector<std::string> devices) {
  GK_CO_ASSIGN(LeaseRequest request, FromProto(message.lease(), message.may_suspend()));
  request.ids = std::move(ids);
  request.batch_id = std::move(batch_id);
  request.may_reclaim = message.may_reclaim();
  request.dry_run = message.validate_only();
  for (const std::string& device : devices) {
    GK_CO_ASSIGN(
        const ResourceName name,
        ParseName(request.batch_id.empty() ? "lease.device" : "devices", device, kDeviceForm));
    GK_CO_ASSIGN(const std::string uuid, co_await call.inventory.FindUuid(name.root));
    if (!request.devices.insert(uuid).second)
      co_return Fail(Reason::kInvalidArgument, "Device {} is listed twice.", uuid);
  }
  GK_CO_ASSIGN(request.holder, co_await Resolve(call, request.holder));
  GK_CO_ASSIGN(const Leases leases, co_await call.grantor.Create(request, call.deadline));
  std::vector<v1::Lease> created;
  for (const LeaseRecord& lease : leases) {
    v1::Lease& out =
        created.emplace_back(request.dry_run ? ToProto(lease) : WithExpiry(call, lease));
    if (request.dry_run) {
      out.clear_state();
    } else {
      out.set_token(lease.token);
    }
  }
  co_return created;
}

Result<std::vector<std::string>> IdsOf(const v1::BatchCreateLeasesRequest& request,
                                       const std::string& batch_id) {
  if (!request.lease().device().empty())
    return Fail(Reason::kInvalidArgument, "lease.device must be empty in a batch. Use devices.");
  const uint32_t count = request.count() > 0 ? request.count() : request.devices_size();
  if (count < 1 || count > kLargestBatch)
    return Fail(Reason::kInvalidArgument, "count must be from 1 to {}, but is {}.", kLargestBatch,
                count);
  std::vector<std::string> ids;
  for (uint32_t i = 0; i < count; ++i) {
    GK_ASSIGN(ids.emplace_back(), NewId("batch", std::format("{}-{}", batch_id, i)));
  }
  return ids;
}

}  // namespace

Async<v1::Lease> CreateLease(const Call& call, const v1::CreateLeaseRequest& request) {
  GK_CO_ASSIGN(const std::string id, NewId("lease", request.lease_id()));
  std::vector<std::string> devices;
  if (!request.lease().device().empty()) devices.push_back(request.lease().device());
  GK_CO_ASSIGN(const auto leases, co_await Create(call, request, std::vector(1, id), "", devices));
  co_return leases[0];
}

Async<v1::BatchCreateLeasesResponse> BatchCreateLeases(
    const Call& call, const v1::BatchCreateLeasesRequest& request) {
  GK_CO_ASSIGN(const std::string batch_id, NewId("batch", request.batch_id()));
  GK_CO_ASSIGN(const std::vector<std::string> ids, IdsOf(request, batch_id));
  const std::vector<std::string> devices(request.devices().begin(), request.devices().end());
  GK_CO_ASSIGN(const auto leases, co_await Create(call, request, ids, batch_id, devices));
  v1::BatchCreateLeasesResponse response;
  response.mutable_leases()->Assign(leases.begin(), leases.end());
  co_return response;
}

Async<v1::Lease> GetLease(const Call& call, const v1::GetLeaseRequest& request) {
  GK_CO_ASSIGN(const LeaseRecord lease, FindLease(call, request.name()));
  const std::vector<v1::Lease> described = co_await Describe(call, Leases(1, lease));
  co_return described[0];
}

Async<v1::ListLeasesResponse> ListLeases(const Call& call, const v1::ListLeasesRequest& request) {
  std::string gpu;
  if (!request.device().empty()) {
    GK_CO_ASSIGN(gpu, co_await ResolveDevices(call, "device", request.device()));
  }
  Leases leases;
  for (const LeaseRecord* lease : call.records.LeasesOn(gpu)) {
    if (!lease->tentative) leases.push_back(*lease);
  }
  const std::vector<v1::Lease> described = co_await Describe(call, std::move(leases));
  v1::ListLeasesResponse response;
  response.mutable_leases()->Assign(described.begin(), described.end());
  co_return response;
}

Async<v1::RenewLeaseResponse> RenewLease(const Call& call, const v1::RenewLeaseRequest& request) {
  GK_CO_ASSIGN(const LeaseRecord lease, FindLease(call, request.name()));
  GK_CO_TRY(CheckNotFailed(lease));
  call.leases.Renew(lease);
  v1::RenewLeaseResponse response;
  *response.mutable_lease() = WithExpiry(call, lease);
  co_return response;
}

Async<v1::ClaimLeaseResponse> ClaimLease(const Call& call, const v1::ClaimLeaseRequest& request) {
  GK_CO_ASSIGN(const LeaseRecord before, FindLease(call, request.name()));
  GK_CO_ASSIGN(const Holder named, FromProto(request.holder()));
  GK_CO_ASSIGN(const Holder holder, co_await Resolve(call, named));
  GK_CO_TRY(co_await ClaimFor(call.facilities, call.leases, before.id, holder, call.deadline));
  GK_CO_ASSIGN(const LeaseRecord lease, call.leases.Find(before.id));
  v1::ClaimLeaseResponse response;
  *response.mutable_lease() = WithExpiry(call, lease);
  co_return response;
}

Async<v1::DeleteLeaseResponse> DeleteLease(const Call& call,
                                           const v1::DeleteLeaseRequest& request) {
  GK_CO_ASSIGN(const ResourceName name, ParseName("name", request.name(), kLeaseForm));
  // A tentative one too: its creator may have given up on the call.
  const LeaseRecord* booked = call.records.lease(name.root);
  GK_CO_ASSIGN(const LeaseRecord lease, booked != nullptr ? *booked : call.leases.Find(name.root));
  GK_CO_TRY(co_await call.leases.End(lease, "was deleted").Wait(call.deadline));
  GK_CO_TRY(co_await call.records.Saved().Wait(call.deadline));
  co_return v1::DeleteLeaseResponse();
}

}  // namespace gpukeeper::handlers
