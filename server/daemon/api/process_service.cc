#include <chrono>
#include <span>
#include <utility>

#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/jobs/ownership.h"
#include "server/daemon/jobs/suspender.h"
#include "server/daemon/memory/enforcement.h"
#include "server/daemon/observe/counters.h"

namespace gpukeeper {
namespace {

Result<SuspendOptions> OptionsOf(const v1::SuspendProcessRequest& request) {
  using std::chrono::milliseconds;
  SuspendOptions options;
  if (request.has_max_duration()) {
    GK_ASSIGN(options.max_duration, DurationWithin("max_duration", request.max_duration(),
                                                   std::chrono::seconds(1), std::chrono::days(30)));
  }
  if (request.has_lock_timeout()) {
    GK_ASSIGN(const auto timeout, DurationWithin("lock_timeout", request.lock_timeout(),
                                                 milliseconds(1), std::chrono::seconds(60)));
    options.lock_timeout = std::chrono::ceil<milliseconds>(timeout);
  }
  return options;
}

struct ProcessHandlers {
  Async<std::shared_ptr<Agent>> Reach(ProcessKey key) const {
    const Result<std::shared_ptr<Agent>> reached = co_await agents.Reach(key);
    if (reached || reached.error().reason != Reason::kNoAgent) co_return reached;
    // That it uses no GPU at all says more.
    GK_CO_TRY(co_await processes.Get(key, ProcReader::Lane::kMain));
    co_return FailWithNoAgent(key.pid);
  }

  // For a user, the result has its start time, so that it stays the process that was checked.
  Async<ProcessKey> IfOwned(const Call& call, ProcessKey key) const {
    if (!call.is_user) co_return key;
    co_return co_await FindOwnedProcess(call.caller, key, proc, records);
  }

  Async<std::vector<Reclaimed>> Reclaim(const Call& call, std::string_view text,
                                        ReclaimOptions options) const {
    if (const Result<ResourceName> device = ParseName("name", text, kDeviceForm)) {
      GK_CO_ASSIGN(std::string gpu, co_await inventory.FindUuid(device->root));
      const auto check = [this, call](const ProcessIdentity& process) {
        return call.is_user ? CheckOwns(call.caller, process, records) : Result<>();
      };
      co_return co_await ReclaimFromGpu(loop, processes, std::move(gpu), options, check);
    }
    if (!ParseName("name", text, kProcessForm)) {
      co_return Fail(Reason::kInvalidArgument, "name must have the form {} or {}, but is {}.",
                     kProcessForm, kDeviceForm, text.empty() ? "missing" : Quoted(text));
    }
    GK_CO_ASSIGN(const ProcessKey named, ParseProcess("name", text));
    GK_CO_ASSIGN(const ProcessKey key, co_await IfOwned(call, named));
    GK_CO_ASSIGN(std::shared_ptr<Agent> agent, co_await Reach(key));
    GK_CO_ASSIGN(const Reclaimed reclaimed,
                 co_await ReclaimFromProcess(processes, std::move(agent), options));
    co_return std::vector(1, reclaimed);
  }

  // No agent is believed beyond its process's total, or about a GPU that does not exist.
  void Count(const std::vector<Reclaimed>& all) const {
    for (const Reclaimed& reclaimed : all) {
      uint64_t left = reclaimed.released_bytes;
      for (const Release& release : reclaimed.releases) {
        const std::string uuid = inventory.KnownUuid(release.gpu);
        const uint64_t bytes = std::min(left, release.released_bytes);
        if (!uuid.empty()) counters.CountReclaimed(uuid, bytes);
        left -= bytes;
      }
    }
  }

  // The work is done, so a reading that fails must not make the call seem to have failed.
  asio::awaitable<v1::Process> DescribeAfterwards(ProcessKey key) const {
    const Result<ProcessStatus> process = co_await processes.Get(key, ProcReader::Lane::kMain);
    if (process) co_return ToProto(*process);
    co_return ToProto(ProcessStatus{.identity = {key}, .error = process.error()});
  }

  asio::awaitable<std::map<pid_t, std::string>> ReadCommandLines(
      std::span<const ProcessStatus> all) const {
    std::vector<ProcessKey> keys;
    for (const ProcessStatus& process : all) {
      if (!process.error) keys.push_back(process.identity.key);
    }
    return proc.ReadCommandLines(std::move(keys));
  }

  void AddHolds(const std::string& gpu, v1::DeviceUsage& usage) const {
    for (const LeaseRecord* lease : records.LeasesOn(gpu)) {
      const uint64_t bytes = ReadEnforcement(*lease, holds).held_bytes;
      if (bytes == 0 || lease->tentative) continue;
      v1::DeviceUsage::Hold& hold = *usage.add_holds();
      hold.set_lease(FormatName(kLeaseForm, {lease->id}));
      hold.set_held_bytes(bytes);
      if (usage.has_unattributed_bytes())
        usage.set_unattributed_bytes(SaturatingSubtract(usage.unattributed_bytes(), bytes));
    }
  }

  Async<v1::ListProcessesResponse> ListProcesses(const Call& /*call*/,
                                                 const v1::ListProcessesRequest& request) const {
    std::string gpu;
    if (!request.device().empty()) {
      GK_CO_ASSIGN(gpu, co_await ResolveDevices(inventory, "device", request.device()));
    }
    GK_CO_ASSIGN(const ProcessList list, co_await processes.List(gpu, ProcReader::Lane::kViewers));
    std::map<pid_t, std::string> lines = co_await ReadCommandLines(list.processes);
    v1::ListProcessesResponse response = ToProto(list);
    for (v1::Process& process : *response.mutable_processes())
      process.set_command_line(lines[process.pid()]);
    for (int i = 0; i < response.devices_size(); ++i)
      AddHolds(list.gpus[i].gpu, *response.mutable_devices(i));
    co_return response;
  }

  Async<v1::Process> GetProcess(const Call& /*call*/, const v1::GetProcessRequest& request) const {
    GK_CO_ASSIGN(const ProcessKey key, ParseProcess("name", request.name()));
    GK_CO_ASSIGN(const ProcessStatus process,
                 co_await processes.Get(key, ProcReader::Lane::kViewers));
    std::map<pid_t, std::string> lines = co_await ReadCommandLines(std::span(&process, 1));
    v1::Process response = ToProto(process);
    response.set_command_line(lines[response.pid()]);
    co_return response;
  }

  Async<v1::ReclaimMemoryResponse> ReclaimMemory(const Call& call,
                                                 const v1::ReclaimMemoryRequest& request) const {
    const ReclaimOptions options{request.validate_only(), call.deadline};
    GK_CO_ASSIGN(const std::vector<Reclaimed> all, co_await Reclaim(call, request.name(), options));
    if (!options.dry_run) Count(all);
    co_return ToProto(all);
  }

  Async<v1::SuspendProcessResponse> SuspendProcess(const Call& call,
                                                   const v1::SuspendProcessRequest& request) const {
    GK_CO_ASSIGN(const ProcessKey key, ParseExactProcess("name", request.name()));
    GK_CO_ASSIGN(const SuspendOptions options, OptionsOf(request));
    GK_CO_TRY(co_await IfOwned(call, key));
    Async<Suspended> work = request.validate_only()
                                ? suspender.CheckSuspend(key)
                                : suspender.Suspend(key, options, call.deadline);
    GK_CO_ASSIGN(const Suspended suspended, co_await std::move(work));
    v1::SuspendProcessResponse response;
    response.set_released_bytes(suspended.released_bytes);
    response.set_moved_bytes(suspended.moved_bytes);
    *response.mutable_process() = co_await DescribeAfterwards(key);
    co_return response;
  }

  Async<v1::ResumeProcessResponse> ResumeProcess(const Call& call,
                                                 const v1::ResumeProcessRequest& request) const {
    GK_CO_ASSIGN(const ProcessKey named, ParseProcess("name", request.name()));
    GK_CO_ASSIGN(const ProcessStatus process,
                 co_await processes.Get(named, ProcReader::Lane::kMain));
    GK_CO_ASSIGN(const ProcessKey key, co_await IfOwned(call, process.identity.key));
    Async<> work =
        request.validate_only() ? suspender.CheckResume(key) : suspender.Resume(key, call.deadline);
    GK_CO_TRY(co_await std::move(work));
    v1::ResumeProcessResponse response;
    *response.mutable_process() = co_await DescribeAfterwards(key);
    co_return response;
  }

  Async<v1::BlockSuspensionsResponse> BlockSuspensions(
      const Call& call, const v1::BlockSuspensionsRequest& request) const {
    GK_CO_ASSIGN(const auto duration,
                 DurationWithin("duration", request.duration(), std::chrono::seconds(0),
                                std::chrono::hours(1)));
    GK_CO_TRY(co_await suspender.BlockFor(duration, call.deadline));
    co_return v1::BlockSuspensionsResponse();
  }

  Async<v1::CancelWaitResponse> CancelWait(const Call& call,
                                           const v1::CancelWaitRequest& request) const {
    GK_CO_ASSIGN(const ProcessKey named, ParseProcess("name", request.name()));
    GK_CO_TRY(co_await proc.CheckPids());
    GK_CO_ASSIGN(const ProcessIdentity process, co_await proc.Resolve(named));
    GK_CO_ASSIGN(const ProcessKey key, co_await IfOwned(call, process.key));
    GK_CO_TRY(waits.Cancel(key, request.validate_only()));
    v1::CancelWaitResponse response;
    *response.mutable_process() = co_await DescribeAfterwards(key);
    co_return response;
  }

  Loop& loop;
  Inventory& inventory;
  ProcReader& proc;
  const Agents& agents;
  const ProcessTable& processes;
  const Records& records;
  const Holds& holds;
  Counters& counters;
  Suspender& suspender;
  WaitTable& waits;
};

}  // namespace

void AddProcessHandlers(Router& router, Loop& loop, Inventory& inventory, ProcReader& proc,
                        const Agents& agents, const ProcessTable& processes, const Records& records,
                        const Holds& holds, Counters& counters, Suspender& suspender,
                        WaitTable& waits) {
  using Self = ProcessHandlers;
  router.Add(
      Self{loop, inventory, proc, agents, processes, records, holds, counters, suspender, waits},
      &Self::ListProcesses, &Self::GetProcess, &Self::ReclaimMemory, &Self::SuspendProcess,
      &Self::ResumeProcess, &Self::BlockSuspensions, &Self::CancelWait);
}

}  // namespace gpukeeper
