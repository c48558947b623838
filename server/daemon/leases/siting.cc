#include "server/daemon/leases/siting.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "server/daemon/leases/placement.h"

namespace gpukeeper {
namespace {

std::string LabelOf(const Facilities& node, const std::string& gpu) {
  const DeviceStatus* device = node.sampler.Find(gpu);
  return device != nullptr && device->index ? std::to_string(*device->index) : gpu;
}

// Leaving such a device out could refuse a lease that fits, or suspend a job in vain.
bool AwaitsFirstReading(const DeviceStatus& device) {
  return device.error && device.error->reason == Reason::kBusy && !device.health.cordon &&
         device.health.state == Health::State::kUnknown;
}

// A second process could not even make a context there.
Result<> CheckNotExclusive(const Facilities& node, const Site& site, const LeaseRecord& lease) {
  const DeviceStatus* device = node.sampler.Find(site.gpu);
  const auto holds = [&](const Tenant& tenant) { return tenant.lineage.Holds(lease); };
  if (device == nullptr || device->compute_mode != nvml::ComputeMode::kExclusiveProcess ||
      (site.room->leases.empty() && std::ranges::all_of(site.room->tenants, holds)))
    return {};
  return Fail(Reason::kWrongComputeMode, "GPU {} is in exclusive-process mode, and taken.",
              LabelOf(node, site.gpu));
}

Result<std::vector<RoomStep>> StepsAt(const Facilities& node, const Site& site, LeaseRecord lease) {
  GK_TRY(site.room);
  GK_TRY(CheckNotExclusive(node, site, lease));
  lease.gpu = site.gpu;
  if (const auto plan = PlanRoom(*site.room, lease, site.survey.sources))
    return *plan | std::views::transform(&PlannedStep::step) | std::ranges::to<std::vector>();
  auto failure =
      FailWithShortage(site.room->ToGrant(lease),
                       std::format("The lease needs {} of GPU {}", FormatBytes(lease.size_bytes),
                                   LabelOf(node, site.gpu)));
  const nvml::Memory& memory = site.room->memory;
  if (lease.size_bytes > memory.free_bytes + memory.used_bytes)
    failure.error().message += " It is more than the GPU can ever give.";
  const RoomSources& sources = site.survey.sources;
  if (!sources.donors.empty() || !sources.victims.empty())
    failure.error().message += " Making room would not suffice, so nothing was touched.";
  failure.error().message += site.survey.notes;
  return failure;
}

Placement PlacementOf(const Facilities& node, const Site& site, const std::vector<RoomStep>& steps,
                      uint64_t size_bytes) {
  Placement placement{site.gpu};
  for (const RoomStep& step : steps) {
    placement.suspensions += step.kind == RoomStep::Kind::kSuspend ? 1 : 0;
    placement.taken_bytes += step.freed_bytes;
  }
  placement.spare_bytes =
      SaturatingSubtract(site.room->Available() + placement.taken_bytes, size_bytes);
  if (const DeviceStatus* device = node.sampler.Find(site.gpu)) {
    for (const DeviceStatus* other : node.sampler.Statuses())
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

Result<> CheckSchedulable(const Facilities& node, const std::string& gpu) {
  const Health health = node.sampler.HealthOf(gpu);
  if (health.schedulable) return {};
  const std::string label = LabelOf(node, gpu);
  if (health.cordon) {
    return Fail(Reason::kNotSchedulable, "GPU {} is cordoned{}.", label,
                health.cordon->reason.empty() ? "" : ": " + health.cordon->reason);
  }
  if (health.state <= Health::State::kDegraded) {
    const DeviceStatus* device = node.sampler.Find(gpu);
    return Fail(Reason::kNotSchedulable, "GPU {} is {}.", label,
                device != nullptr && device->mig_enabled == true
                    ? "split by MIG. Lease one of its instances"
                    : "in the prohibited compute mode");
  }
  return Fail(Reason::kNotSchedulable, "GPU {} is {}. {}", label, NameOf(health.state),
              health.message);
}

Async<std::vector<std::string>> FindCandidates(const Facilities& node, LeaseRequest request,
                                               Deadline deadline) {
  GK_CO_TRY(co_await node.inventory.Attached());
  const std::string only = request.devices.size() == 1 ? *request.devices.begin() : "";
  co_await node.sampler.Refresh(only, deadline, Sampler::Purpose::kGrant);
  const size_t count = request.ids.size();
  if (request.devices.empty()) {
    for (const DeviceStatus* device : node.sampler.Statuses()) {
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
  for (const DeviceStatus* device : node.sampler.Statuses()) {
    if (request.devices.erase(device->id) == 0) continue;
    if (AwaitsFirstReading(*device)) {
      co_return Fail(Reason::kBusy, "GPU {} has not been read yet. Try again shortly.",
                     LabelOf(node, device->id));
    }
    if (const Result<> schedulable = CheckSchedulable(node, device->id)) {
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

Result<> AssignSites(const Facilities& node, const std::vector<Site>& sites,
                     std::vector<LeaseRecord>& drafts) {
  std::vector<Placement> options;
  std::vector<std::vector<RoomStep>> plans;
  std::vector<Error> refusals;
  for (const Site& site : sites) {
    if (const Result<std::vector<RoomStep>> steps = StepsAt(node, site, drafts[0])) {
      options.push_back(PlacementOf(node, site, *steps, drafts[0].size_bytes));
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
