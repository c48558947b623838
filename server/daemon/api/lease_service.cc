#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "common/limits.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_leases.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/jobs/ownership.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/lease_manager.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

using Leases = std::vector<LeaseRecord>;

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

Result<> CheckChosenToken(const Call& call, const std::string& token) {
  if (token.empty()) return {};
  // A user could otherwise find out whether a token is in use, or have another's job join a lease.
  if (call.is_user) return Fail(Reason::kNotOwner, "Choosing the token needs the scheduler role.");
  if (token.size() == kTokenDigits &&
      token.find_first_not_of("0123456789abcdef") == std::string::npos)
    return {};
  return Fail(Reason::kInvalidArgument, "token must be {} hexadecimal digits in lower case.",
              kTokenDigits);
}

struct LeaseHandlers {
  Result<LeaseRecord> FindLease(const Call& call, std::string_view text) const {
    GK_ASSIGN(const ResourceName name, ParseName("name", text, kLeaseForm));
    GK_ASSIGN(LeaseRecord lease, queue.Find(name.root));
    if (call.is_user) GK_TRY(CheckOwns(call.caller, lease));
    return lease;
  }

  Result<LeaseRecord> FindGranted(const Call& call, std::string_view text) const {
    GK_ASSIGN(LeaseRecord lease, FindLease(call, text));
    if (lease.state != LeaseRecord::State::kQueued) return lease;
    return Fail(Reason::kInUse, "Lease {} is still in the queue. Wait for its grant, or delete it.",
                lease.id);
  }

  Async<Holder> Resolve(const Call& call, Holder holder) const {
    if (call.is_user && !holder.pod_uid.empty())
      co_return Fail(Reason::kNotOwner,
                     "A pod as the holder needs the scheduler role. Name a process of your own.");
    // Without trusted pids no process could be told to be the holder's.
    if (holder != Holder()) GK_CO_TRY(co_await proc.CheckPids());
    if (!holder.process) co_return holder;
    GK_CO_ASSIGN(const ProcessIdentity process, co_await proc.Resolve(*holder.process));
    holder.process = process.key;
    if (call.is_user) GK_CO_TRY(co_await FindOwnedProcess(call.caller, process.key, proc, records));
    co_return holder;
  }

  // One that the caller leaves to the daemon is named after its Unix user.
  Result<std::string> IdFor(const Call& call, std::string_view kind,
                            const std::string& chosen) const {
    if (!chosen.empty() || !call.caller.user_id) return NewId(kind, chosen);
    const std::string id = std::format("{:.32}-{:06x}", call.caller.name,
                                       absl::Uniform<uint32_t>(absl::BitGen()) >> 8);
    const bool is_free = !queue.Find(id) && !queue.Find(id + "-0");
    return NewId(kind, is_free && NewId(kind, id) ? id : "");
  }

  template <typename Request>
  Async<std::vector<v1::Lease>> Create(const Call& call, const Request& message,
                                       std::vector<std::string> ids, std::string batch_id,
                                       std::vector<std::string> devices, std::string token) const {
    GK_CO_ASSIGN(LeaseRequest request, FromProto(message.lease(), message.may_suspend()));
    request.token = std::move(token);
    request.ids = std::move(ids);
    request.batch_id = std::move(batch_id);
    request.may_reclaim = message.may_reclaim();
    request.owner = call.caller;
    request.by_user = call.is_user;
    request.spread = message.spread();
    request.holder_allows_suspend = message.holder_allows_suspend();
    request.may_wait = message.queue();
    request.dry_run = message.validate_only();
    for (const std::string& device : devices) {
      GK_CO_ASSIGN(
          const ResourceName name,
          ParseName(request.batch_id.empty() ? "lease.device" : "devices", device, kDeviceForm));
      GK_CO_ASSIGN(const std::string uuid, co_await inventory.FindUuid(name.root));
      if (!request.devices.insert(uuid).second)
        co_return Fail(Reason::kInvalidArgument, "Device {} is listed twice.", uuid);
    }
    GK_CO_ASSIGN(request.holder, co_await Resolve(call, request.holder));
    for (const ProcessKey& process : request.may_suspend) {
      if (call.is_user) GK_CO_TRY(co_await FindOwnedProcess(call.caller, process, proc, records));
    }
    GK_CO_ASSIGN(const Leases leases, co_await lease_manager.Create(request, call.deadline));
    std::vector<v1::Lease> created;
    for (const LeaseRecord& lease : leases) {
      v1::Lease& out =
          created.emplace_back(request.dry_run ? ToProto(lease) : view.Describe(lease));
      if (request.dry_run) {
        out.clear_state();
      } else {
        out.set_token(lease.token);
      }
    }
    co_return created;
  }

  Async<v1::Lease> CreateLease(const Call& call, const v1::CreateLeaseRequest& request) const {
    GK_CO_ASSIGN(const std::string id, IdFor(call, "lease", request.lease_id()));
    GK_CO_TRY(CheckChosenToken(call, request.token()));
    std::vector<std::string> devices;
    if (!request.lease().device().empty()) devices.push_back(request.lease().device());
    GK_CO_ASSIGN(const auto leases,
                 co_await Create(call, request, std::vector(1, id), "", devices, request.token()));
    co_return leases[0];
  }

  Async<v1::BatchCreateLeasesResponse> BatchCreateLeases(
      const Call& call, const v1::BatchCreateLeasesRequest& request) const {
    GK_CO_ASSIGN(const std::string batch_id, IdFor(call, "batch", request.batch_id()));
    GK_CO_ASSIGN(const std::vector<std::string> ids, IdsOf(request, batch_id));
    const std::vector<std::string> devices(request.devices().begin(), request.devices().end());
    GK_CO_ASSIGN(const auto leases, co_await Create(call, request, ids, batch_id, devices, ""));
    v1::BatchCreateLeasesResponse response;
    response.mutable_leases()->Assign(leases.begin(), leases.end());
    co_return response;
  }

  Async<v1::Lease> UpdateLease(const Call& call, const v1::UpdateLeaseRequest& request) const {
    GK_CO_ASSIGN(LeaseRecord lease, FindGranted(call, request.name()));
    GK_CO_ASSIGN(LeaseResizer::Request resize, FromProto(lease, request));
    if (resize.size_bytes) resize.check_growth = co_await scheduler.PrepareGrowth(lease);
    Holder holder;
    if (!request.holder_process().empty()) {
      GK_CO_ASSIGN(holder.process, ParseProcess("holder_process", request.holder_process()));
      GK_CO_ASSIGN(holder, co_await Resolve(call, holder));
    }
    const bool resizes = resize.size_bytes || resize.limit_bytes;
    if (request.validate_only()) {
      GK_CO_ASSIGN(lease, co_await resizer.Check(resize, call.deadline));
      if (holder.process) lease.holder.process = holder.process;
      co_return view.Describe(lease);
    }
    GK_CO_TRY(CheckNotFailed(lease));
    if (resizes) GK_CO_TRY(co_await resizer.Run(resize, call.deadline));
    if (holder.process)
      lease_table.Change(lease,
                         [&](LeaseRecord& changed) { changed.holder.process = holder.process; });
    GK_CO_TRY(co_await records.Saved().Wait(call.deadline));
    GK_CO_ASSIGN(lease, lease_table.Find(lease.id));
    co_return view.Describe(lease);
  }

  Async<v1::RenewLeaseResponse> RenewLease(const Call& call,
                                           const v1::RenewLeaseRequest& request) const {
    GK_CO_ASSIGN(const LeaseRecord lease, FindLease(call, request.name()));
    GK_CO_TRY(CheckNotFailed(lease));
    lease_table.Renew(lease);
    if (const QueuedRequest* queued = records.queued(lease.id)) queue.Renew(*queued);
    v1::RenewLeaseResponse response;
    *response.mutable_lease() = view.Describe(lease);
    co_return response;
  }

  Async<v1::ClaimLeaseResponse> ClaimLease(const Call& call,
                                           const v1::ClaimLeaseRequest& request) const {
    GK_CO_ASSIGN(const LeaseRecord before, FindGranted(call, request.name()));
    GK_CO_ASSIGN(const Holder named, FromProto(request.holder()));
    GK_CO_ASSIGN(const Holder holder, co_await Resolve(call, named));
    GK_CO_TRY(lease_table.FindSame(before));
    GK_CO_TRY(co_await holders.Claim(before.id, holder, call.deadline));
    GK_CO_ASSIGN(const LeaseRecord lease, lease_table.Find(before.id));
    v1::ClaimLeaseResponse response;
    *response.mutable_lease() = view.Describe(lease);
    co_return response;
  }

  Async<v1::DeleteLeaseResponse> DeleteLease(const Call& call,
                                             const v1::DeleteLeaseRequest& request) const {
    GK_CO_ASSIGN(const ResourceName name, ParseName("name", request.name(), kLeaseForm));
    // A tentative one too: its creator may have given up on the call.
    const LeaseRecord* stored = records.lease(name.root);
    GK_CO_ASSIGN(const LeaseRecord lease, stored != nullptr ? *stored : queue.Find(name.root));
    if (call.is_user) GK_CO_TRY(CheckOwns(call.caller, lease));
    if (const QueuedRequest* queued = records.queued(lease.id))
      queue.Remove(QueuedRequest(*queued), "was deleted");
    GK_CO_TRY(co_await lease_table.End(lease, "was deleted").Wait(call.deadline));
    GK_CO_TRY(co_await records.Saved().Wait(call.deadline));
    co_return v1::DeleteLeaseResponse();
  }

  Inventory& inventory;
  Records& records;
  ProcReader& proc;
  LeaseTable& lease_table;
  LeaseQueue& queue;
  QueueScheduler& scheduler;
  LeaseManager& lease_manager;
  LeaseResizer& resizer;
  HolderFinder& holders;
  const LeaseView& view;
};

}  // namespace

void AddLeaseHandlers(Router& router, Inventory& inventory, Records& records, ProcReader& proc,
                      LeaseTable& lease_table, LeaseQueue& queue, QueueScheduler& scheduler,
                      LeaseManager& lease_manager, LeaseResizer& resizer, HolderFinder& holders,
                      const LeaseView& view) {
  using Self = LeaseHandlers;
  router.Add(Self{inventory, records, proc, lease_table, queue, scheduler, lease_manager, resizer,
                  holders, view},
             &Self::CreateLease, &Self::BatchCreateLeases, &Self::UpdateLease, &Self::RenewLease,
             &Self::ClaimLease, &Self::DeleteLease);
}

}  // namespace gpukeeper
