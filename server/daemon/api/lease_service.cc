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
#include "server/daemon/memory/enforcement.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/lease_manager.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

using Leases = std::vector<LeaseRecord>;
using LeaseUse = std::map<std::string, uint64_t>;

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

struct LeaseHandlers {
  Result<LeaseRecord> FindLease(std::string_view text) const {
    GK_ASSIGN(const ResourceName name, ParseName("name", text, kLeaseForm));
    return lease_table.Find(name.root);
  }

  Async<Holder> Resolve(Holder holder) const {
    // Without trusted pids no process could be told to be the holder's.
    if (holder != Holder()) GK_CO_TRY(co_await proc.CheckPids());
    if (!holder.process) co_return holder;
    GK_CO_ASSIGN(const ProcessIdentity process, co_await proc.Resolve(*holder.process));
    holder.process = process.key;
    co_return holder;
  }

  v1::Lease WithExpiry(const LeaseRecord& lease) const {
    v1::Lease out = ToProto(lease);
    *out.mutable_expire_time() = ToProto(WallTimeOf(lease_table.ExpiryOf(lease)));
    const Enforcement enforcement = ReadEnforcement(lease, holds);
    out.set_held_bytes(enforcement.held_bytes);
    out.set_refused_allocations(enforcement.refusals);
    out.set_delayed_allocations(enforcement.waits);
    out.set_unenforced_reason(enforcement.gap);
    return out;
  }

  // What holders use now, by lease id. A device that does not answer is left out.
  asio::awaitable<LeaseUse> ReadUse(std::set<std::string> gpus) const {
    const auto measure = [this](const std::string& gpu) { return admission.ReadLeaseUse(gpu); };
    auto readings = co_await Gather<LeaseUse>(loop, gpus | std::ranges::to<std::vector>(), measure);
    const Result<> trusted = co_await proc.CheckPids();
    LeaseUse use;
    for (Result<LeaseUse>& reading : readings) {
      if (reading && trusted) use.merge(*reading);
    }
    co_return use;
  }

  v1::Lease WithUse(const LeaseRecord& lease, const LeaseUse& use) const {
    v1::Lease out = WithExpiry(lease);
    if (lease.state == LeaseRecord::State::kClaimed && use.contains(lease.id))
      out.set_used_bytes(use.at(lease.id));
    return out;
  }

  template <typename Request>
  Async<std::vector<v1::Lease>> Create(const Call& call, const Request& message,
                                       std::vector<std::string> ids, std::string batch_id,
                                       std::vector<std::string> devices) const {
    GK_CO_ASSIGN(LeaseRequest request, FromProto(message.lease(), message.may_suspend()));
    request.ids = std::move(ids);
    request.batch_id = std::move(batch_id);
    request.may_reclaim = message.may_reclaim();
    request.dry_run = message.validate_only();
    for (const std::string& device : devices) {
      GK_CO_ASSIGN(
          const ResourceName name,
          ParseName(request.batch_id.empty() ? "lease.device" : "devices", device, kDeviceForm));
      GK_CO_ASSIGN(const std::string uuid, co_await inventory.FindUuid(name.root));
      if (!request.devices.insert(uuid).second)
        co_return Fail(Reason::kInvalidArgument, "Device {} is listed twice.", uuid);
    }
    GK_CO_ASSIGN(request.holder, co_await Resolve(request.holder));
    GK_CO_ASSIGN(const Leases leases, co_await lease_manager.Create(request, call.deadline));
    std::vector<v1::Lease> created;
    for (const LeaseRecord& lease : leases) {
      v1::Lease& out = created.emplace_back(request.dry_run ? ToProto(lease) : WithExpiry(lease));
      if (request.dry_run) {
        out.clear_state();
      } else {
        out.set_token(lease.token);
      }
    }
    co_return created;
  }

  Async<v1::Lease> CreateLease(const Call& call, const v1::CreateLeaseRequest& request) const {
    GK_CO_ASSIGN(const std::string id, NewId("lease", request.lease_id()));
    std::vector<std::string> devices;
    if (!request.lease().device().empty()) devices.push_back(request.lease().device());
    GK_CO_ASSIGN(const auto leases,
                 co_await Create(call, request, std::vector(1, id), "", devices));
    co_return leases[0];
  }

  Async<v1::BatchCreateLeasesResponse> BatchCreateLeases(
      const Call& call, const v1::BatchCreateLeasesRequest& request) const {
    GK_CO_ASSIGN(const std::string batch_id, NewId("batch", request.batch_id()));
    GK_CO_ASSIGN(const std::vector<std::string> ids, IdsOf(request, batch_id));
    const std::vector<std::string> devices(request.devices().begin(), request.devices().end());
    GK_CO_ASSIGN(const auto leases, co_await Create(call, request, ids, batch_id, devices));
    v1::BatchCreateLeasesResponse response;
    response.mutable_leases()->Assign(leases.begin(), leases.end());
    co_return response;
  }

  Async<v1::Lease> GetLease(const Call& /*call*/, const v1::GetLeaseRequest& request) const {
    GK_CO_ASSIGN(const LeaseRecord lease, FindLease(request.name()));
    std::set<std::string> gpus;
    if (lease.state == LeaseRecord::State::kClaimed) gpus.insert(lease.gpu);
    const LeaseUse use = co_await ReadUse(std::move(gpus));
    co_return WithUse(lease, use);
  }

  Async<v1::ListLeasesResponse> ListLeases(const Call& /*call*/,
                                           const v1::ListLeasesRequest& request) const {
    std::string gpu;
    if (!request.device().empty()) {
      GK_CO_ASSIGN(gpu, co_await ResolveDevices(inventory, "device", request.device()));
    }
    std::set<std::string> gpus;
    for (const LeaseRecord& lease : records.journal().leases | std::views::values) {
      if (lease.state == LeaseRecord::State::kClaimed && (gpu.empty() || gpu == lease.gpu))
        gpus.insert(lease.gpu);
    }
    // The reply is built after the wait, so that a call that waits takes little memory.
    const LeaseUse use = co_await ReadUse(std::move(gpus));
    v1::ListLeasesResponse response;
    for (const LeaseRecord* lease : records.LeasesOn(gpu)) {
      if (!lease->tentative) *response.add_leases() = WithUse(*lease, use);
    }
    co_return response;
  }

  Async<v1::Lease> UpdateLease(const Call& call, const v1::UpdateLeaseRequest& request) const {
    GK_CO_ASSIGN(LeaseRecord lease, FindLease(request.name()));
    GK_CO_ASSIGN(const LeaseResizer::Request resize, FromProto(lease.id, request));
    Holder holder;
    if (!request.holder_process().empty()) {
      GK_CO_ASSIGN(holder.process, ParseProcess("holder_process", request.holder_process()));
      GK_CO_ASSIGN(holder, co_await Resolve(holder));
    }
    const bool resizes = resize.size_bytes || resize.limit_bytes;
    if (request.validate_only()) {
      GK_CO_ASSIGN(lease, co_await resizer.Check(resize, call.deadline));
      if (holder.process) lease.holder.process = holder.process;
      co_return WithExpiry(lease);
    }
    GK_CO_TRY(CheckNotFailed(lease));
    if (resizes) GK_CO_TRY(co_await resizer.Run(resize, call.deadline));
    if (holder.process)
      lease_table.Change(lease,
                         [&](LeaseRecord& changed) { changed.holder.process = holder.process; });
    GK_CO_TRY(co_await records.Saved().Wait(call.deadline));
    GK_CO_ASSIGN(lease, lease_table.Find(lease.id));
    co_return WithExpiry(lease);
  }

  Async<v1::RenewLeaseResponse> RenewLease(const Call& /*call*/,
                                           const v1::RenewLeaseRequest& request) const {
    GK_CO_ASSIGN(const LeaseRecord lease, FindLease(request.name()));
    GK_CO_TRY(CheckNotFailed(lease));
    lease_table.Renew(lease);
    v1::RenewLeaseResponse response;
    *response.mutable_lease() = WithExpiry(lease);
    co_return response;
  }

  Async<v1::ClaimLeaseResponse> ClaimLease(const Call& call,
                                           const v1::ClaimLeaseRequest& request) const {
    GK_CO_ASSIGN(const LeaseRecord before, FindLease(request.name()));
    GK_CO_ASSIGN(const Holder named, FromProto(request.holder()));
    GK_CO_ASSIGN(const Holder holder, co_await Resolve(named));
    GK_CO_TRY(co_await holders.Claim(before.id, holder, call.deadline));
    GK_CO_ASSIGN(const LeaseRecord lease, lease_table.Find(before.id));
    v1::ClaimLeaseResponse response;
    *response.mutable_lease() = WithExpiry(lease);
    co_return response;
  }

  Async<v1::DeleteLeaseResponse> DeleteLease(const Call& call,
                                             const v1::DeleteLeaseRequest& request) const {
    GK_CO_ASSIGN(const ResourceName name, ParseName("name", request.name(), kLeaseForm));
    // A tentative one too: its creator may have given up on the call.
    const LeaseRecord* stored = records.lease(name.root);
    GK_CO_ASSIGN(const LeaseRecord lease,
                 stored != nullptr ? *stored : lease_table.Find(name.root));
    GK_CO_TRY(co_await lease_table.End(lease, "was deleted").Wait(call.deadline));
    GK_CO_TRY(co_await records.Saved().Wait(call.deadline));
    co_return v1::DeleteLeaseResponse();
  }

  Loop& loop;
  Inventory& inventory;
  Admission& admission;
  Records& records;
  ProcReader& proc;
  const Holds& holds;
  LeaseTable& lease_table;
  LeaseManager& lease_manager;
  LeaseResizer& resizer;
  HolderFinder& holders;
};

}  // namespace

void AddLeaseHandlers(Router& router, Loop& loop, Inventory& inventory, Admission& admission,
                      Records& records, ProcReader& proc, const Holds& holds,
                      LeaseTable& lease_table, LeaseManager& lease_manager, LeaseResizer& resizer,
                      HolderFinder& holders) {
  using Self = LeaseHandlers;
  router.Add(Self{loop, inventory, admission, records, proc, holds, lease_table, lease_manager,
                  resizer, holders},
             &Self::CreateLease, &Self::BatchCreateLeases, &Self::GetLease, &Self::ListLeases,
             &Self::UpdateLease, &Self::RenewLease, &Self::ClaimLease, &Self::DeleteLease);
}

}  // namespace gpukeeper
