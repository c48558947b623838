#include "server/daemon/memory/device_chooser.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "server/daemon/memory/placement.h"

namespace gpukeeper {
namespace {

std::string LabelOf(const Sampler& sampler, const std::string& gpu) {
  const DeviceStatus* device = sampler.Find(gpu);
  return device != nullptr && device->index ? std::to_string(*device->index) : gpu;
}

// Leaving such a device out could refuse a lease that fits, or suspend a job in vain.
bool AwaitsFirstReading(const DeviceStatus& device) {
  return device.error && device.error->reason == Reason::kBusy && !device.health.cordon &&
         device.health.state == Health::State::kUnknown;
}

// A second process could not even make a context there.
Result<> CheckNotExclusive(const Sampler& sampler, const CandidateGpu& candidate,
                           const LeaseRecord& lease) {
  const DeviceStatus* device = sampler.Find(candidate.gpu);
  const auto holds = [&](const GpuProcess& gpu_process) {
    return gpu_process.ancestry.Holds(lease);
  };
  if (device == nullptr || device->compute_mode != nvml::ComputeMode::kExclusiveProcess ||
      (candidate.snapshot->leases.empty() &&
       std::ranges::all_of(candidate.snapshot->gpu_processes, holds)))
    return {};
  return Fail(Reason::kWrongComputeMode, "GPU {} is in exclusive-process mode, and taken.",
              LabelOf(sampler, candidate.gpu));
}

Result<std::vector<RoomStep>> StepsAt(const Sampler& sampler, const CandidateGpu& candidate,
                                      LeaseRecord lease) {
  GK_TRY(candidate.snapshot);
  GK_TRY(CheckNotExclusive(sampler, candidate, lease));
  lease.gpu = candidate.gpu;
  MemorySnapshot for_it = *candidate.snapshot;
  for_it.own_bytes += candidate.ahead_bytes;
  if (const auto plan = PlanPreemption(for_it, {.lease = lease}, candidate.survey.sources))
    return *plan | std::views::transform(&PlannedStep::step) | std::ranges::to<std::vector>();
  auto failure =
      FailWithShortage(for_it.ToGrant(lease),
                       std::format("The lease needs {} of GPU {}", FormatBytes(lease.size_bytes),
                                   LabelOf(sampler, candidate.gpu)));
  const nvml::Memory& memory = candidate.snapshot->memory;
  if (lease.size_bytes > memory.free_bytes + memory.used_bytes)
    failure.error().message += " It is more than the GPU can ever give.";
  if (candidate.ahead_bytes > 0) {
    failure.error().message = std::format(
        "The lease needs {} of GPU {}. {} is available there, and requests ahead of it in the "
        "queue wait for {}.",
        FormatBytes(lease.size_bytes), LabelOf(sampler, candidate.gpu),
        FormatBytes(candidate.snapshot->Available()), FormatBytes(candidate.ahead_bytes));
  }
  if (!candidate.survey.sources.empty())
    failure.error().message += " Making room would not suffice, so nothing was touched.";
  failure.error().message += candidate.survey.notes;
  return failure;
}

Placement PlacementOf(const Sampler& sampler, const CandidateGpu& candidate,
                      const std::vector<RoomStep>& steps, uint64_t size_bytes) {
  Placement placement{candidate.gpu};
  for (const RoomStep& step : steps) {
    placement.suspensions += step.kind == RoomStep::Kind::kSuspend ? 1 : 0;
    placement.taken_bytes += step.freed_bytes;
    const auto& lower = candidate.survey.sources.lower;
    const auto victim = std::ranges::find(lower, step.process, &PreemptionSources::Victim::process);
    if (step.kind == RoomStep::Kind::kSuspend && victim != lower.end())
      placement.victim_priority =
          std::max(placement.victim_priority, std::optional(victim->priority));
  }
  placement.spare_bytes = static_cast<int64_t>(
      SaturatingSubtract(candidate.snapshot->Available() + placement.taken_bytes, size_bytes));
  if (const DeviceStatus* device = sampler.Find(candidate.gpu)) {
    for (const DeviceStatus* other : sampler.Statuses())
      placement.nvlinks[other->id] = NvLinksBetween(*device, *other);
  }
  return placement;
}

std::unexpected<Error> Refuse(std::vector<Error> refusals, size_t found, size_t count) {
  std::ranges::stable_sort(refusals, {}, [](const Error& error) {
    return error.shortage ? error.shortage->shortfall_bytes : UINT64_MAX;
  });
  Error error = refusals.at(count - found - 1);
  if (count > 1) {
    error.message =
        std::format("Only {} of {} devices can be had. {}", found, count, error.message);
  } else if (refusals.size() > 1) {
    error.message = "No device can take the lease. " + error.message;
  }
  return std::unexpected(error);
}

}  // namespace

Result<> DeviceChooser::CheckSchedulable(const std::string& gpu) const {
  const Sampler& sampler = *sampler_;
  const Health health = sampler.HealthOf(gpu);
  if (health.schedulable) return {};
  const std::string label = LabelOf(sampler, gpu);
  if (health.cordon) {
    return Fail(Reason::kNotSchedulable, "GPU {} is cordoned{}.", label,
                health.cordon->reason.empty() ? "" : ": " + health.cordon->reason);
  }
  if (health.state <= Health::State::kDegraded) {
    const DeviceStatus* device = sampler.Find(gpu);
    return Fail(Reason::kNotSchedulable, "GPU {} is {}.", label,
                device != nullptr && device->mig_enabled == true
                    ? "split by MIG. Lease one of its instances"
                    : "in the prohibited compute mode");
  }
  return Fail(Reason::kNotSchedulable, "GPU {} is {}. {}", label, NameOf(health.state),
              health.message);
}

Async<std::vector<std::string>> DeviceChooser::FindCandidates(LeaseRequest request,
                                                              Deadline deadline) const {
  Sampler& sampler = *sampler_;
  GK_CO_TRY(co_await inventory_->Attached());
  const std::string only = request.devices.size() == 1 ? *request.devices.begin() : "";
  co_await sampler.Refresh(only, deadline, Sampler::Purpose::kGrant);
  const size_t count = request.ids.size();
  if (request.devices.empty()) {
    for (const DeviceStatus* device : sampler.Statuses()) {
      if (device->mig_enabled != true || device->instance) request.devices.insert(device->id);
    }
  }
  // CUDA gives a process one instance at most.
  if (count > 1) std::erase_if(request.devices, nvml::IsMigUuid);
  if (request.devices.size() < count) {
    co_return Fail(Reason::kOutOfRange, "The request is for {} devices, of only {}.", count,
                   request.devices.size());
  }
  std::vector<std::string> candidates;
  std::vector<Error> refusals;
  for (const DeviceStatus* device : sampler.Statuses()) {
    if (request.devices.erase(device->id) == 0) continue;
    if (AwaitsFirstReading(*device)) {
      co_return Fail(Reason::kBusy, "GPU {} has not been read yet. Try again shortly.",
                     LabelOf(sampler, device->id));
    }
    if (const Result<> schedulable = CheckSchedulable(device->id)) {
      candidates.push_back(device->id);
    } else {
      refusals.push_back(schedulable.error());
    }
  }
  for (const std::string& gone : request.devices)
    refusals.push_back({Reason::kNotSchedulable, std::format("Device {} is gone.", gone)});
  if (candidates.size() < count) co_return Refuse(std::move(refusals), candidates.size(), count);
  co_return candidates;
}

Result<> DeviceChooser::AssignDevices(const std::vector<CandidateGpu>& candidates,
                                      std::vector<LeaseRecord>& drafts, bool spread) const {
  const Sampler& sampler = *sampler_;
  std::vector<Placement> options;
  std::vector<std::vector<RoomStep>> plans;
  std::vector<Error> refusals;
  for (const CandidateGpu& candidate : candidates) {
    if (const Result<std::vector<RoomStep>> steps = StepsAt(sampler, candidate, drafts[0])) {
      options.push_back(PlacementOf(sampler, candidate, *steps, drafts[0].size_bytes));
      if (spread) options.back().spare_bytes *= -1;
      plans.push_back(*steps);
    } else {
      refusals.push_back(steps.error());
    }
  }
  if (options.size() < drafts.size())
    return Refuse(std::move(refusals), options.size(), drafts.size());
  const std::vector<size_t> chosen = ChoosePlacements(options, drafts.size());
  for (size_t i = 0; i < drafts.size(); ++i) {
    drafts[i].gpu = options[chosen[i]].gpu;
    drafts[i].room_steps = plans[chosen[i]];
  }
  return {};
}

}  // namespace gpukeeper
