#include "server/daemon/api/http/scrape.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "common/version.h"
#include "prometheus/text_serializer.h"
#include "server/daemon/memory/enforcement.h"
#include "server/daemon/memory/lease_table.h"

namespace gpukeeper {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class MetricSet {
 public:
  // One whose name ends in _total is a counter. An absent value has no series.
  void Add(std::string_view name, const char* help, Labels labels, std::optional<double> value) {
    if (!value) return;
    prometheus::MetricFamily& family = families_[name];
    family.name = std::format("gpukeeper_{}", name);
    family.help = help;
    family.type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    family.metric.push_back({.label = std::move(labels), .counter = {*value}, .gauge = {*value}});
  }

  std::vector<prometheus::MetricFamily> Take() && {
    return families_ | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
  }

 private:
  std::map<std::string_view, prometheus::MetricFamily> families_;
};

Labels Of(const DeviceStatus& device) { return {{"device", device.id}}; }

Labels Of(const DeviceStatus& device, const char* name, std::string_view value) {
  return {{"device", device.id}, {name, std::string(value)}};
}

std::optional<double> Scaled(std::optional<unsigned> value, double factor) {
  return value.transform([&](unsigned number) { return number * factor; });
}

void AddNode(MetricSet& metrics, const MetricSources& sources) {
  const Result<Inventory::Attachment>& attachment = sources.inventory.attachment();
  metrics.Add("info", "The daemon and its driver.",
              {{"version", std::string(kVersion)},
               {"node", sources.node_name},
               {"driver_version", attachment ? attachment->driver.version : ""}},
              1);
  metrics.Add("driver_up", "Whether the driver is usable.", {}, attachment.has_value());
  metrics.Add("driver_detached", "Whether DetachDriver is in force.", {},
              sources.inventory.detached());
  metrics.Add("storage_up", "Whether the state file can be written.", {},
              sources.records.status().has_value());
  metrics.Add("watchers", "Open WatchDevices and WatchEvents streams.", {},
              sources.sampler.watcher_count());
  for (const auto& [key, count] : sources.xids.counts())
    metrics.Add("device_xids_total", "XIDs heard.",
                {{"device", key.first}, {"xid", std::to_string(key.second)}}, count);
}

void AddRejected(MetricSet& metrics, const char* config, const WatchedFiles& files) {
  metrics.Add("config_rejected",
              "Whether an edit is bad, so that the version before it is in force.",
              {{"config", config}}, files.rejected());
}

void AddAccess(MetricSet& metrics, AccessFiles& access) {
  const std::shared_ptr<const TlsIdentity> identity = access.identity();
  for (const auto& [file, expiry] : {std::pair("tls.crt", identity->expiry()),
                                     std::pair("ca.crt", identity->authority_expiry())}) {
    metrics.Add("certificate_expiry_timestamp_seconds", "When a certificate in force expires.",
                {{"file", file}}, expiry.time_since_epoch().count());
  }
  AddRejected(metrics, "tls", access.tls_files());
  AddRejected(metrics, "policy", access.policy_file());
}

void AddHealth(MetricSet& metrics, const DeviceStatus& device) {
  const nvml::Identity identity = device.identity.value_or({});
  metrics.Add("device_info", "A GPU or a MIG instance.",
              {{"device", device.id},
               {"index", device.index ? std::to_string(*device.index) : ""},
               {"model", Printable(identity.model, 128)},
               {"pci_address", identity.pci_address},
               {"parent", device.parent}},
              1);
  for (int number = 0; number <= std::to_underlying(Health::State::kLost); ++number) {
    const auto state = static_cast<Health::State>(number);
    metrics.Add("device_health", "1 for the state that it is in.",
                Of(device, "state", NameOf(state)), state == device.health.state);
  }
  metrics.Add("device_schedulable", "Whether to place new work on it.", Of(device),
              device.health.schedulable);
  metrics.Add("device_cordoned", "Whether it is cordoned.", Of(device),
              device.health.cordon.has_value());
  if (device.last_read) {
    metrics.Add("device_reading_age_seconds", "Time since it last answered.", Of(device),
                std::chrono::duration<double>(device.last_read->age()).count());
  }
}

void AddMemory(MetricSet& metrics, const DeviceStatus& device) {
  if (device.processes)
    metrics.Add("device_processes", "Processes on it.", Of(device), device.processes->size());
  if (!device.memory) return;
  const nvml::Memory& memory = device.memory->value;
  metrics.Add("device_memory_total_bytes", "All of its memory.", Of(device), memory.total_bytes);
  metrics.Add("device_memory_used_bytes", "Memory in use.", Of(device), memory.used_bytes);
  metrics.Add("device_memory_free_bytes", "Memory that is free.", Of(device), memory.free_bytes);
  metrics.Add("device_memory_available_bytes", "Free memory less the daemon's promises.",
              Of(device), device.available_bytes);
}

void AddTelemetry(MetricSet& metrics, const DeviceStatus& device, const nvml::Telemetry& now) {
  metrics.Add("device_utilization_ratio", "Share of time in which a kernel ran.", Of(device),
              Scaled(now.utilization_percent, 0.01));
  metrics.Add("device_memory_utilization_ratio",
              "Share of time in which memory was read or written.", Of(device),
              Scaled(now.memory_utilization_percent, 0.01));
  metrics.Add("device_temperature_celsius", "The GPU's temperature.", Of(device),
              now.temperature_celsius);
  metrics.Add("device_power_watts", "Power drawn.", Of(device),
              Scaled(now.power_milliwatts, 0.001));
  metrics.Add("device_power_limit_watts", "The power limit in force.", Of(device),
              Scaled(now.power_limit_milliwatts, 0.001));
  for (const auto& [clock, mhz] :
       {std::pair("sm", now.sm_clock_mhz), std::pair("memory", now.memory_clock_mhz)})
    metrics.Add("device_clock_hertz", "A clock's rate.", Of(device, "clock", clock),
                Scaled(mhz, 1e6));
  metrics.Add("device_pcie_generation", "The PCIe link's generation.", Of(device),
              now.pcie_generation);
  metrics.Add("device_pcie_lanes", "The PCIe link's width.", Of(device), now.pcie_lanes);
  constexpr std::array kThrottles = {
      "idle",          "application_clocks", "power_cap",        "hardware_slowdown",
      "sync_boost",    "software_thermal",   "hardware_thermal", "power_brake",
      "display_clocks"};
  for (size_t i = 0; now.throttling && i < kThrottles.size(); ++i) {
    metrics.Add("device_throttled", "Whether this holds the clocks down.",
                Of(device, "reason", kThrottles.at(i)),
                now.throttling->contains(static_cast<nvml::Throttle>(i)));
  }
  if (const auto& ecc = now.lifetime_ecc_errors) {
    for (const auto& [kind, count] :
         {std::pair("corrected", ecc->corrected), std::pair("uncorrected", ecc->uncorrected)})
      metrics.Add("device_ecc_errors_total", "Memory errors in the GPU's lifetime.",
                  Of(device, "kind", kind), count);
  }
  if (const auto& rows = now.remapped_rows) {
    for (const auto& [cause, count] : {std::pair("correctable", rows->correctable),
                                       std::pair("uncorrectable", rows->uncorrectable)})
      metrics.Add("device_remapped_rows", "Rows of memory replaced by spares.",
                  Of(device, "cause", cause), count);
  }
}

void AddLeases(MetricSet& metrics, const DeviceStatus& device, const Records& records) {
  constexpr std::array kLeaseStates = {"pending", "held", "claimed", "failed", "suspended"};
  for (size_t state = 0; state < kLeaseStates.size(); ++state) {
    size_t count = 0;
    uint64_t bytes = 0;
    for (const LeaseRecord* lease : records.LeasesOn(device.id)) {
      const size_t its_state = IsHolderSuspended(*lease, records)
                                   ? kLeaseStates.size() - 1
                                   : std::to_underlying(lease->state);
      if (lease->tentative || its_state != state) continue;
      ++count;
      bytes += lease->size_bytes;
    }
    const Labels labels = Of(device, "state", kLeaseStates.at(state));
    metrics.Add("device_leases", "Leases on it.", labels, count);
    metrics.Add("device_lease_size_bytes", "The sizes of its leases.", labels, bytes);
  }
}

void AddLease(MetricSet& metrics, const LeaseRecord& lease, const Holds& holds) {
  if (lease.state != LeaseRecord::State::kClaimed) return;
  const Labels labels = {{"device", lease.gpu}, {"lease", lease.id}};
  const Enforcement enforcement = ReadEnforcement(lease, holds);
  metrics.Add("lease_held_bytes", "What is held for a claimed lease's holder.", labels,
              enforcement.held_bytes);
  metrics.Add("lease_lent_bytes", "What others have of it while its holder is idle.", labels,
              lease.lent_bytes);
  metrics.Add("lease_enforced", "Whether both its limit and its guarantee hold.", labels,
              enforcement.gap.empty());
  metrics.Add("lease_over_limit", "Whether its holder uses more than its limit.", labels,
              lease.is_over_limit);
  metrics.Add("lease_refused_allocations_total", "Allocations refused at its limit.", labels,
              enforcement.refusals);
  metrics.Add("lease_delayed_allocations_total",
              "Allocations that waited for memory that another had taken.", labels,
              enforcement.waits);
}

void AddOwners(MetricSet& metrics, const DeviceStatus& device, const MetricSources& sources) {
  std::map<std::string, uint64_t> leased;
  for (const LeaseRecord* lease : sources.records.LeasesOn(device.id)) {
    if (!lease->tentative && lease->state != LeaseRecord::State::kFailed &&
        !IsHolderSuspended(*lease, sources.records))
      leased[lease->owner.name] += lease->size_bytes;
  }
  for (const auto& [owner, bytes] : leased)
    metrics.Add("owner_leased_bytes", "The sizes of an owner's leases on a device.",
                Of(device, "owner", owner), bytes);
  if (!device.processes) return;
  std::map<std::string, uint64_t> used;
  for (const auto& [pid, use] : *device.processes) {
    const ProcessIdentity* process = sources.tracker.Find(device.id, pid);
    if (process != nullptr && process->user_id && use.bytes)
      used[process->user.empty() ? std::to_string(*process->user_id) : process->user] += *use.bytes;
  }
  for (const auto& [owner, bytes] : used)
    metrics.Add("owner_used_bytes", "Memory that a Unix user's processes have on a device.",
                Of(device, "owner", owner), bytes);
}

void AddQueue(MetricSet& metrics, const Journal& journal) {
  struct Waiting {
    size_t requests = 0;
    uint64_t bytes = 0;
    WallTime since = WallTime::max();
  };
  std::map<std::string, Waiting> owners;
  for (const QueuedRequest& queued : journal.queue | std::views::values) {
    Waiting& waiting = owners[queued.request.owner.name];
    ++waiting.requests;
    waiting.bytes += queued.request.total_bytes();
    waiting.since = std::min(waiting.since, queued.create_time);
  }
  metrics.Add("queue_length", "Requests in the queue.", {}, journal.queue.size());
  for (const auto& [owner, waiting] : owners) {
    const Labels labels = {{"owner", owner}};
    metrics.Add("owner_queued_requests", "An owner's requests in the queue.", labels,
                waiting.requests);
    metrics.Add("owner_queued_bytes", "What an owner waits for.", labels, waiting.bytes);
    metrics.Add(
        "owner_queued_age_seconds", "How long an owner's oldest request has waited.", labels,
        std::chrono::duration<double>(std::chrono::system_clock::now() - waiting.since).count());
  }
}

void AddSuspension(MetricSet& metrics, const SuspensionRecord& suspension) {
  const Labels labels = {{"device", suspension.gpu}, {"process", suspension.process.Format()}};
  const std::chrono::duration<double> age =
      std::chrono::system_clock::now() - suspension.start_time;
  metrics.Add("suspension_age_seconds", "How long a process has been suspended.", labels,
              age.count());
  metrics.Add("suspension_size_bytes", "What it needs back.", labels, suspension.size_bytes);
  metrics.Add("suspension_due", "Whether it should have been resumed by now.", labels,
              suspension.IsDue(Clock::now()));
  metrics.Add("suspension_wanted", "Whether a CUDA call of its own waits for the resume.", labels,
              suspension.wanted);
  metrics.Add("suspension_asleep", "Whether it has lent its memory, and wakes by itself.", labels,
              suspension.asleep);
  metrics.Add("suspension_failed", "Whether the driver has given it up.", labels,
              suspension.state == SuspensionRecord::State::kFailed);
}

void AddWaits(MetricSet& metrics, const WaitTable& waits) {
  std::set<std::pair<std::string, ProcessKey>> seen;
  for (const auto& entry : waits.ListQueued("")) {
    if (!seen.emplace(entry->gpu, entry->wait.demand.process).second) continue;
    const Labels labels = {{"device", entry->gpu},
                           {"process", entry->wait.demand.process.Format()}};
    metrics.Add("process_wait_age_seconds", "How long a CUDA call has waited for memory.", labels,
                std::chrono::duration<double>(Clock::now() - entry->wait.since).count());
    metrics.Add("process_wait_bytes", "What it waits for.", labels, entry->size_bytes);
  }
}

void AddPods(MetricSet& metrics, const DeviceStatus& device, const ProcessTracker& tracker) {
  struct Pod {
    PodName name;
    uint64_t bytes = 0;
  };
  std::map<std::string, Pod> pods;
  for (const auto& [pid, use] : *device.processes) {
    const ProcessIdentity* process = tracker.Find(device.id, pid);
    if (process == nullptr || process->container.pod_uid.empty() || !use.bytes) continue;
    Pod& pod = pods[process->container.pod_uid];
    if (pod.name.name.empty()) pod.name = process->pod;
    pod.bytes += *use.bytes;
  }
  for (const auto& [uid, pod] : pods) {
    metrics.Add("pod_memory_used_bytes", "Memory that a pod's processes have on a device.",
                {{"device", device.id},
                 {"namespace", pod.name.name_space},
                 {"pod", pod.name.name},
                 {"pod_uid", uid}},
                pod.bytes);
  }
}

}  // namespace

std::string Scrape(const MetricSources& sources) {
  MetricSet metrics;
  AddNode(metrics, sources);
  if (sources.access != nullptr) AddAccess(metrics, *sources.access);
  if (sources.quota_file != nullptr) AddRejected(metrics, "quotas", *sources.quota_file);
  AddQueue(metrics, sources.records.journal());
  AddWaits(metrics, sources.waits);
  for (const DeviceStatus* device : sources.sampler.Statuses()) {
    AddHealth(metrics, *device);
    AddMemory(metrics, *device);
    AddLeases(metrics, *device, sources.records);
    AddOwners(metrics, *device, sources);
    if (device->telemetry) AddTelemetry(metrics, *device, device->telemetry->value);
    if (device->processes) AddPods(metrics, *device, sources.tracker);
  }
  for (const auto& suspension : sources.records.journal().suspensions | std::views::values)
    AddSuspension(metrics, suspension);
  for (const LeaseRecord& lease : sources.records.journal().leases | std::views::values)
    AddLease(metrics, lease, sources.holds);
  std::vector<prometheus::MetricFamily> families = std::move(metrics).Take();
  families.append_range(sources.counters.Collect());
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace gpukeeper
