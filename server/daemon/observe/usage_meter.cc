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
      if (device->mig_enabled != true || device->instance) met.merge(Charge(*device, step));
    }
    for (const uid_t user_id : met) std::ignore = co_await users_->LookUp(user_id);
  }
}

std::set<uid_t> UsageMeter::Charge(const DeviceStatus& device,
                                   std::chrono::duration<double> time) const {
  const auto hour = std::chrono::floor<std::chrono::hours>(std::chrono::system_clock::now());
  const auto amount = [&](uint64_t bytes) {
    return static_cast<double>(bytes) / kMiB * time.count();
  };
  // What is not charged yet, by pid.
  std::map<pid_t, uint64_t> left;
  for (const auto& [pid, use] : device.processes.value_or(nvml::Processes()))
    left[pid] = use.bytes.value_or(0);

  std::map<pid_t, const LeaseRecord*> lease_of;
  for (const LeaseRecord* lease : records_->LeasesOn(device.id)) {
    if (lease->tentative || lease->state == LeaseRecord::State::kFailed ||
        IsHolderSuspended(*lease, *records_))
      continue;
    UsageKey key{hour, lease->owner.name, lease->holder.pod_uid, device.id};
    uint64_t used = 0;
    for (const ProcessKey& member : lease->members) {
      const auto process = left.find(member.pid);
      if (process == left.end()) continue;
      const uint64_t share = std::min(process->second, lease->size_bytes - used);
      process->second -= share;
      used += share;
      lease_of[member.pid] = lease;
      const ProcessIdentity* identity = tracker_->Find(device.id, member.pid);
      if (identity != nullptr && key.pod_uid.empty()) key.pod_uid = identity->container.pod_uid;
    }
    // Without a list of processes, nobody can tell what is idle.
    history_->Add(key, {amount(lease->size_bytes), amount(used),
                        device.processes ? amount(lease->size_bytes - used) : 0});
  }

  std::set<uid_t> met;
  for (const auto& [pid, bytes] : left) {
    const ProcessIdentity* found = tracker_->Find(device.id, pid);
    const ProcessIdentity process = found != nullptr ? *found : ProcessIdentity();
    if (!process.pod.name.empty())
      history_->NamePod(process.container.pod_uid, process.pod.name_space + "/" + process.pod.name);
    if (bytes == 0) continue;
    UsageKey key{hour, process.user, process.container.pod_uid, device.id};
    if (lease_of.contains(pid)) {
      key.owner = lease_of.at(pid)->owner.name;
    } else if (process.user_id) {
      met.insert(*process.user_id);
      if (key.owner.empty()) key.owner = users_->Find(*process.user_id).owner.name;
    }
    history_->Add(key, {.used = amount(bytes)});
  }
  return met;
}

}  // namespace gpukeeper
