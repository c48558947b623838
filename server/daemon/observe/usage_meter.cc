#include "server/daemon/observe/usage_meter.h"

#include <algorithm>
#include <ranges>

#include "core/base/bytes.h"
#include "server/daemon/memory/lease_table.h"

namespace gpukeeper {

Async<> UsageMeter::Run() {
  // After a longer gap, as when the daemon was stopped, the readings say nothing of that time.
  constexpr std::chrono::seconds kLongestStep{10};
  for (Clock::time_point last = Clock::now();;) {
    co_await Sleep(NextTick(std::chrono::seconds(1)) - Clock::now());
    const Clock::time_point now = Clock::now();
    const Clock::duration step =
        std::min<Clock::duration>(now - std::exchange(last, now), kLongestStep);
    std::set<uid_t> met;
    for (const DeviceStatus* device : sampler_->Statuses()) {
      // Its instances are charged instead.
      if (device->mig_enabled == true && !device->instance) continue;
      Sample sample{device,
                    std::chrono::floor<std::chrono::hours>(std::chrono::system_clock::now()),
                    std::chrono::duration<double>(step).count()};
      for (const auto& [pid, use] : device->processes.value_or(nvml::Processes()))
        sample.processes[pid] = {use.bytes.value_or(0)};
      for (const LeaseRecord* lease : records_->LeasesOn(device->id)) ChargeLease(*lease, sample);
      ChargeTheRest(sample, met);
    }
    for (const uid_t user_id : met) std::ignore = co_await users_->LookUp(user_id);
  }
}

double UsageMeter::Sample::Amount(uint64_t bytes) const {
  return static_cast<double>(bytes) / kMiB * seconds;
}

void UsageMeter::ChargeLease(const LeaseRecord& lease, Sample& sample) const {
  if (lease.tentative || lease.state == LeaseRecord::State::kFailed ||
      IsHolderSuspended(lease, *records_))
    return;
  UsageKey key{sample.hour, lease.owner.name, lease.holder.JobKey(), lease.gpu};
  uint64_t used = 0;
  for (const ProcessKey& member : lease.members) {
    const auto process = sample.processes.find(member.pid);
    if (process == sample.processes.end()) continue;
    const uint64_t share = std::min(process->second.bytes, lease.size_bytes - used);
    process->second = {process->second.bytes - share, &lease};
    used += share;
    const ProcessIdentity* identity = tracker_->Find(lease.gpu, member.pid);
    if (identity != nullptr && key.job.empty()) key.job = identity->container.pod_uid;
  }
  // Without a list of processes, nobody can tell what is idle.
  const uint64_t idle = sample.device->processes ? lease.size_bytes - used : 0;
  history_->Add(key, {sample.Amount(lease.size_bytes), sample.Amount(used), sample.Amount(idle)});
}

void UsageMeter::ChargeTheRest(const Sample& sample, std::set<uid_t>& met_users) const {
  for (const auto& [pid, use] : sample.processes) {
    const ProcessIdentity* found = tracker_->Find(sample.device->id, pid);
    const ProcessIdentity process = found != nullptr ? *found : ProcessIdentity();
    if (!process.pod.name.empty())
      history_->NamePod(process.container.pod_uid, process.pod.name_space + "/" + process.pod.name);
    if (use.bytes == 0) continue;
    UsageKey key{sample.hour, process.user, process.container.pod_uid, sample.device->id};
    if (use.lease != nullptr) {
      key.owner = use.lease->owner.name;
      if (use.lease->holder.slurm_job_id != 0) key.job = use.lease->holder.JobKey();
    } else if (process.user_id && key.owner.empty()) {
      met_users.insert(*process.user_id);
      key.owner = users_->Find(*process.user_id).owner.name;
    }
    history_->Add(key, {.used = sample.Amount(use.bytes)});
  }
}

}  // namespace gpukeeper
