#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "common/limits.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/handlers.h"

namespace gpukeeper {
namespace {

using LeaseUse = std::map<std::string, uint64_t>;
using Pods = std::map<std::string, PodName>;

struct LeaseReadHandlers {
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

  asio::awaitable<Pods> ReadPods() const {
    const auto has_pod = [](const auto& entry) { return !entry.second.holder.pod_uid.empty(); };
    if (std::ranges::none_of(records.journal().leases, has_pod)) co_return Pods();
    const Result<Pods> pods = co_await proc.ReadPods();
    co_return pods.value_or(Pods());
  }

  v1::Lease WithReadings(const LeaseRecord& lease, const LeaseUse& use, const Pods& pods) const {
    v1::Lease out = view.Describe(lease);
    if (const auto pod = pods.find(lease.holder.pod_uid); pod != pods.end())
      out.set_pod(pod->second.name_space + "/" + pod->second.name);
    if (lease.state == LeaseRecord::State::kClaimed && use.contains(lease.id))
      out.set_used_bytes(use.at(lease.id));
    return out;
  }

  asio::awaitable<v1::Wait> DescribeWait(std::shared_ptr<const WaitTable::Entry> entry) const {
    v1::Wait out;
    out.set_kind(entry->wakes() ? v1::Wait::WAKE : v1::Wait::ALLOCATION);
    out.set_process(NameOf(entry->wait.demand.process));
    out.set_device(FormatName(kDeviceForm, {entry->gpu}));
    out.set_size_bytes(entry->size_bytes);
    *out.mutable_start_time() = ToProto(WallTimeOf(entry->wait.since));
    out.set_reason(entry->reason);
    out.set_priority(entry->wait.demand.priority);
    if (!entry->user_id) co_return out;
    std::ignore = co_await users.LookUp(*entry->user_id);
    out.set_owner(users.Find(*entry->user_id).owner.name);
    co_return out;
  }

  Async<v1::Lease> GetLease(const Call& /*call*/, const v1::GetLeaseRequest& request) const {
    GK_CO_ASSIGN(const ResourceName name, ParseName("name", request.name(), kLeaseForm));
    GK_CO_ASSIGN(const LeaseRecord lease, queue.Find(name.root));
    if (lease.state == LeaseRecord::State::kQueued) co_return view.Describe(lease);
    std::set<std::string> gpus;
    if (lease.state == LeaseRecord::State::kClaimed) gpus.insert(lease.gpu);
    const LeaseUse use = co_await ReadUse(std::move(gpus));
    const Pods pods = co_await ReadPods();
    co_return WithReadings(lease, use, pods);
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
    const Pods pods = co_await ReadPods();
    v1::ListLeasesResponse response;
    for (const auto& entry : waits.ListQueued(gpu)) {
      v1::Wait wait = co_await DescribeWait(entry);
      *response.add_waits() = std::move(wait);
    }
    for (const LeaseRecord& lease : view.List(gpu))
      *response.add_leases() = WithReadings(lease, use, pods);
    co_return response;
  }

  // Cheap, since every watcher calls it at every change.
  LeaseRecord::State StateOf(const std::string& id) const {
    if (records.queued(id) != nullptr) return LeaseRecord::State::kQueued;
    const LeaseRecord* lease = records.lease(id);
    return lease == nullptr || lease->tentative ? LeaseRecord::State::kEnded : lease->state;
  }

  v1::WatchLeasesResponse Describe(const std::vector<std::string>& ids) const {
    std::vector<LeaseRecord> leases = ids.empty() ? view.List("") : std::vector<LeaseRecord>();
    for (const std::string& id : ids) {
      if (const Result<LeaseRecord> lease = queue.Find(id)) leases.push_back(*lease);
    }
    v1::WatchLeasesResponse response;
    for (const LeaseRecord& lease : leases) {
      // It would differ at every reading.
      (*response.add_leases() = view.Describe(lease)).clear_expire_time();
    }
    return response;
  }

  Async<> WatchLeases(const Call& /*call*/, const v1::WatchLeasesRequest& request,
                      StreamWriter& writer) const {
    constexpr std::chrono::seconds kRefresh{1};
    Clock::duration heartbeat = std::chrono::seconds(5);
    if (request.has_heartbeat()) {
      GK_CO_ASSIGN(heartbeat,
                   DurationWithin("heartbeat", request.heartbeat(), std::chrono::milliseconds(100),
                                  std::chrono::minutes(1)));
    }
    if (std::cmp_greater(request.names_size(), kLargestBatch))
      co_return Fail(Reason::kInvalidArgument, "names takes {} at most.", kLargestBatch);
    std::vector<std::string> ids;
    for (const std::string& text : request.names()) {
      GK_CO_ASSIGN(const ResourceName name, ParseName("names", text, kLeaseForm));
      ids.push_back(name.root);
    }
    std::vector<LeaseRecord::State> states(ids.size());
    const Cleanup listening = records.journal_listeners().Add([&] {
      for (auto [id, state] : std::views::zip(ids, states)) {
        const LeaseRecord::State now = StateOf(id);
        if (std::exchange(state, now) != now) writer.Wake();
      }
    });
    std::shared_ptr<const v1::WatchLeasesResponse> sent;
    Deadline next_beat;
    while (true) {
      const auto response = std::make_shared<const v1::WatchLeasesResponse>(Describe(ids));
      if (!sent || Clock::now() >= next_beat ||
          !google::protobuf::util::MessageDifferencer::Equals(*sent, *response)) {
        // Nobody may start on a grant that a crash could still undo. One that cannot be saved ends.
        const Result<> saved = co_await records.Saved().Wait(kNoDeadline);
        sent = saved ? response : std::make_shared<const v1::WatchLeasesResponse>(Describe(ids));
        next_beat = Clock::now() + heartbeat;
        GK_CO_TRY(co_await writer.Write(sent));
      }
      GK_CO_TRY(co_await writer.AwaitWake(std::min(next_beat, Clock::now() + kRefresh)));
    }
  }

  Loop& loop;
  Inventory& inventory;
  Admission& admission;
  Records& records;
  ProcReader& proc;
  const LeaseQueue& queue;
  const WaitTable& waits;
  UserDirectory& users;
  const LeaseView& view;
};

}  // namespace

void AddLeaseReadHandlers(Router& router, Loop& loop, Inventory& inventory, Admission& admission,
                          Records& records, ProcReader& proc, const LeaseQueue& queue,
                          const WaitTable& waits, UserDirectory& users, const LeaseView& view) {
  using Self = LeaseReadHandlers;
  router.Add(Self{loop, inventory, admission, records, proc, queue, waits, users, view},
             &Self::GetLease, &Self::ListLeases, &Self::WatchLeases);
}

}  // namespace gpukeeper
