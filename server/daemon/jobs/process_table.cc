#include "server/daemon/jobs/process_table.h"

#include <algorithm>
#include <ranges>

#include "core/base/bytes.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::milliseconds kPollTimeout{500};

Async<GpuUsage> ReadUsage(std::shared_ptr<Gpu> gpu) {
  GK_CO_ASSIGN(const nvml::Identity identity, co_await gpu->Identify());
  GpuUsage usage{identity.uuid};
  GK_CO_ASSIGN(usage.processes, co_await gpu->ReadProcesses());
  const Result<nvml::Memory> memory = co_await gpu->ReadMemory();
  if (memory) usage.unattributed_bytes = memory->used_bytes;
  for (const nvml::ProcessUse& use : usage.processes | std::views::values) {
    if (!use.bytes) usage.unattributed_bytes.reset();
    if (usage.unattributed_bytes)
      usage.unattributed_bytes = SaturatingSubtract(*usage.unattributed_bytes, *use.bytes);
  }
  co_return usage;
}

std::map<pid_t, ProcessStatus> ByPid(const std::vector<GpuUsage>& gpus) {
  std::map<pid_t, ProcessStatus> processes;
  for (const GpuUsage& usage : gpus) {
    for (const auto& [pid, use] : usage.processes) {
      processes[pid].identity.key.pid = pid;
      processes[pid].gpus[usage.gpu].use = use;
    }
  }
  return processes;
}

// Drops what an agent says of a GPU that was not asked about.
void KeepOnly(const std::vector<GpuUsage>& gpus, ProcessStatus& process) {
  std::erase_if(process.gpus, [&](const auto& entry) {
    return !std::ranges::contains(gpus, entry.first, &GpuUsage::gpu);
  });
}

}  // namespace

Async<ProcessList> ProcessTable::List(std::string gpu, ProcReader::Lane lane) const {
  ProcessList list;
  GK_CO_ASSIGN(list.gpus, co_await ReadGpus(std::move(gpu)));
  if (const Result<> trusted = co_await proc_->CheckPids(); !trusted) {
    list.pid_error = trusted.error();
    list.processes = ByPid(list.gpus) | std::views::values | std::ranges::to<std::vector>();
    for (ProcessStatus& process : list.processes) process.error = list.pid_error;
    co_return list;
  }
  GK_CO_ASSIGN(list.processes,
               co_await ReadProcesses(list.gpus, std::nullopt, ProcReader::Names::kWith, lane));
  for (ProcessStatus& process : list.processes) KeepOnly(list.gpus, process);
  std::erase_if(list.processes, [](const ProcessStatus& process) { return process.gpus.empty(); });
  co_return list;
}

Async<ProcessStatus> ProcessTable::Get(ProcessKey wanted, ProcReader::Lane lane) const {
  GK_CO_TRY(co_await proc_->CheckPids());
  std::vector<GpuUsage> gpus;
  std::vector<ProcessStatus> found;
  // One that is resumed during a reading can be missing both from NVML's list and from the journal.
  const bool was_suspended = std::ranges::contains(
      records_->journal().suspensions | std::views::keys, wanted.pid, &ProcessKey::pid);
  for (int readings = was_suspended ? 2 : 1; readings > 0 && found.empty(); --readings) {
    GK_CO_ASSIGN(gpus, co_await ReadGpus(""));
    GK_CO_ASSIGN(found, co_await ReadProcesses(gpus, wanted, ProcReader::Names::kWith, lane));
  }
  if (found.empty()) {
    // It may be on a GPU that did not answer.
    for (const GpuUsage& usage : gpus) {
      if (usage.error) co_return std::unexpected(*usage.error);
    }
    co_return Fail(
        Reason::kNotFound,
        "No process {} uses a GPU. Under a launcher its child does: list the processes to find it.",
        wanted.pid);
  }
  if (found[0].error) co_return std::unexpected(*found[0].error);
  co_return std::move(found[0]);
}

Async<std::vector<WorkloadContextStatus>> ProcessTable::ListContexts(
    std::string gpu, std::optional<ProcessKey> only) const {
  std::vector<WorkloadContextStatus> contexts;
  if (agents_->List().empty()) co_return contexts;
  const Result<> trusted = co_await proc_->CheckPids();
  if (!trusted) co_return contexts;
  GK_CO_ASSIGN(std::vector<ProcessStatus> processes,
               co_await ReadProcesses(std::vector<GpuUsage>(), only, ProcReader::Names::kWithout,
                                      ProcReader::Lane::kViewers));
  std::map<pid_t, ProcessStatus> by_nvml;
  // Where an agent is silent, NVML still knows which GPUs its process is on.
  if (std::ranges::any_of(processes, [](const ProcessStatus& process) {
        return process.agent_error.has_value();
      })) {
    by_nvml = ByPid((co_await ReadGpus(gpu)).value_or(std::vector<GpuUsage>()));
  }
  for (ProcessStatus& process : processes) {
    if (process.suspension && process.suspension->frozen) {
      process.agent_error = FailWithSuspended(process.identity.key.pid).error();
    } else if (process.agent_error) {
      process.gpus = by_nvml[process.identity.key.pid].gpus;
    }
    for (const std::string& uuid : process.gpus | std::views::keys) {
      if (gpu.empty() || gpu == uuid)
        contexts.push_back({uuid, process.identity.key, process.agent_error});
    }
  }
  co_return contexts;
}

Async<uint64_t> ProcessTable::UsedBytes(pid_t pid, std::vector<std::string> gpus) const {
  uint64_t sum = 0;
  for (const std::string& uuid : gpus) {
    GK_CO_ASSIGN(const std::shared_ptr<Gpu> gpu, co_await inventory_->Find(uuid));
    GK_CO_ASSIGN(nvml::Processes processes, co_await gpu->ReadProcesses());
    if (!processes.contains(pid)) continue;
    if (!processes[pid].bytes)
      co_return Fail(Reason::kUnsupported, "NVML has no figure for process {}.", pid);
    sum += *processes[pid].bytes;
  }
  co_return sum;
}

Async<std::vector<GpuUsage>> ProcessTable::ReadGpus(std::string gpu) const {
  GK_CO_ASSIGN(const Inventory::Attachment attachment, co_await inventory_->Attached());
  std::vector<std::shared_ptr<Gpu>> devices = attachment.Devices();
  std::erase_if(devices, [](const std::shared_ptr<Gpu>& device) { return !device->CheckWhole(); });
  if (!gpu.empty()) {
    GK_CO_ASSIGN(const std::shared_ptr<Gpu> one, co_await inventory_->Find(gpu));
    devices = {one};
  }
  const auto read = [this](const std::shared_ptr<Gpu>& device) {
    return readings_.JoinNext(device.get(), [device] { return ReadUsage(device); })
        .Wait(kNoDeadline);
  };
  const std::vector<Result<GpuUsage>> readings = co_await Gather<GpuUsage>(*loop_, devices, read);
  std::vector<GpuUsage> gpus;
  gpus.reserve(devices.size());
  for (size_t i = 0; i < devices.size(); ++i)
    gpus.push_back(readings[i] ? *readings[i]
                               : GpuUsage{.gpu = devices[i]->id(), .error = readings[i].error()});
  if (!gpus.empty() &&
      std::ranges::all_of(gpus, [](const GpuUsage& usage) { return usage.error.has_value(); }))
    co_return std::unexpected(*gpus[0].error);
  co_return gpus;
}

Async<std::vector<ProcessStatus>> ProcessTable::ReadProcesses(std::vector<GpuUsage> gpus,
                                                              std::optional<ProcessKey> only,
                                                              ProcReader::Names names,
                                                              ProcReader::Lane lane) const {
  const uint64_t listed_at = ProcReader::TicksNow();
  std::map<pid_t, ProcessStatus> by_pid = ByPid(gpus);
  for (const std::shared_ptr<Agent>& agent : agents_->List())
    by_pid[agent->key().pid].identity.key.pid = agent->key().pid;
  for (const ProcessKey& suspended : records_->journal().suspensions | std::views::keys)
    by_pid[suspended.pid].identity.key.pid = suspended.pid;
  if (only) std::erase_if(by_pid, [&](const auto& entry) { return entry.first != only->pid; });
  std::vector<ProcessKey> keys;
  for (const pid_t pid : by_pid | std::views::keys) keys.push_back(only.value_or(ProcessKey{pid}));
  GK_CO_ASSIGN(const auto identities, co_await proc_->Identify(std::move(keys), names, lane));

  std::vector<ProcessStatus> processes;
  for (auto& [pid, process] : by_pid) {
    const Result<ProcessIdentity>& identity = identities.at(pid);
    if (!identity) {
      process.error = identity.error();
    } else if (identity->key.start > listed_at) {
      process.error =
          Fail(Reason::kUntrustedPid, "The pid {} was reused as it was being read. Try again.", pid)
              .error();
    } else {
      process.identity = *identity;
      process.agent = agents_->Find(identity->key);
      if (const SuspensionRecord* suspension = records_->suspension(identity->key)) {
        process.suspension = *suspension;
        process.gpus.try_emplace(suspension->gpu);
      }
    }
    if (process.agent || !process.gpus.empty()) processes.push_back(std::move(process));
  }
  GK_CO_TRY(co_await AskAgents(processes));
  co_return processes;
}

Async<> ProcessTable::AskAgents(std::vector<ProcessStatus>& processes) const {
  std::vector<ProcessStatus*> asked;
  for (ProcessStatus& process : processes) {
    if (process.agent && !process.agent->frozen()) asked.push_back(&process);
  }
  const auto describe = [](const ProcessStatus* process) {
    return process->agent->Describe(kPollTimeout);
  };
  const std::vector<Result<WorkloadInfo>> answers =
      co_await Gather<WorkloadInfo>(*loop_, asked, describe);
  for (const auto& [process, info] : std::views::zip(asked, answers)) {
    if (!info) {
      process->agent_error = info.error();
      continue;
    }
    process->has_unseen_caches = info->has_unseen_caches;
    for (const WorkloadContext& context : info->contexts) {
      ProcessStatus::OnGpu& on_gpu = process->gpus[context.device.uuid];
      // No agent is believed beyond what NVML shows.
      const uint64_t most = on_gpu.use.kinds.empty() ? 0 : on_gpu.use.bytes.value_or(UINT64_MAX);
      on_gpu.cached_bytes = std::min(context.cached_bytes, most);
    }
  }
  co_return Result<>();
}

}  // namespace gpukeeper
