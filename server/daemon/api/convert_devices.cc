#include "server/daemon/api/convert_devices.h"

#include <array>

#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_leases.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/names.h"

namespace gpukeeper {
namespace {

// Copies an optional field that has the same name on both sides.
#define GPUKEEPER_COPY(from, to, field) \
  if ((from).field) (to).set_##field(*(from).field)

v1::Health::State HealthStateToProto(Health::State state) {
  constexpr std::array kStates = {v1::Health::HEALTHY,      v1::Health::DEGRADED,
                                  v1::Health::UNKNOWN,      v1::Health::UNHEALTHY,
                                  v1::Health::UNRESPONSIVE, v1::Health::LOST};
  return kStates.at(std::to_underlying(state));
}

v1::EccErrors EccErrorsToProto(const nvml::EccErrors& errors) {
  v1::EccErrors out;
  out.set_corrected(errors.corrected);
  out.set_uncorrected(errors.uncorrected);
  return out;
}

v1::Telemetry TelemetryToProto(const Timed<nvml::Telemetry>& timed) {
  const nvml::Telemetry& in = timed.value;
  v1::Telemetry out;
  *out.mutable_read_time() = ToProto(timed.time.wall);
  GPUKEEPER_COPY(in, out, utilization_percent);
  GPUKEEPER_COPY(in, out, memory_utilization_percent);
  GPUKEEPER_COPY(in, out, temperature_celsius);
  GPUKEEPER_COPY(in, out, power_milliwatts);
  GPUKEEPER_COPY(in, out, power_limit_milliwatts);
  GPUKEEPER_COPY(in, out, sm_clock_mhz);
  GPUKEEPER_COPY(in, out, memory_clock_mhz);
  GPUKEEPER_COPY(in, out, pcie_generation);
  GPUKEEPER_COPY(in, out, pcie_lanes);
  if (in.throttling) {
    v1::Throttling& throttling = *out.mutable_throttling();
    for (const nvml::Throttle reason : *in.throttling)
      throttling.add_reasons(Numbered(reason, v1::Throttling::Reason_MAX));
  }
  if (in.volatile_ecc_errors)
    *out.mutable_volatile_ecc_errors() = EccErrorsToProto(*in.volatile_ecc_errors);
  if (in.lifetime_ecc_errors)
    *out.mutable_lifetime_ecc_errors() = EccErrorsToProto(*in.lifetime_ecc_errors);
  if (in.remapped_rows) {
    v1::RemappedRows& rows = *out.mutable_remapped_rows();
    rows.set_correctable(in.remapped_rows->correctable);
    rows.set_uncorrectable(in.remapped_rows->uncorrectable);
    rows.set_pending(in.remapped_rows->pending);
    rows.set_failed(in.remapped_rows->failed);
  }
  return out;
}

v1::Hardware HardwareToProto(const Timed<nvml::Hardware>& timed) {
  const nvml::Hardware& in = timed.value;
  v1::Hardware out;
  *out.mutable_read_time() = ToProto(timed.time.wall);
  GPUKEEPER_COPY(in, out, compute_capability);
  GPUKEEPER_COPY(in, out, numa_node);
  GPUKEEPER_COPY(in, out, max_pcie_generation);
  GPUKEEPER_COPY(in, out, max_pcie_lanes);
  GPUKEEPER_COPY(in, out, max_sm_clock_mhz);
  GPUKEEPER_COPY(in, out, max_memory_clock_mhz);
  GPUKEEPER_COPY(in, out, ecc_enabled);
  if (in.nvlinks) out.set_nvlink_count(in.nvlinks->count);
  return out;
}

#undef GPUKEEPER_COPY

v1::DeviceProperties PropertiesToProto(const cuda::DeviceProperties& properties) {
  v1::DeviceProperties out;
  out.set_multiprocessor_count(properties.multiprocessor_count);
  out.set_max_threads_per_multiprocessor(properties.max_threads_per_multiprocessor);
  out.set_max_threads_per_block(properties.max_threads_per_block);
  out.set_warp_size(properties.warp_size);
  out.set_l2_cache_bytes(properties.l2_cache_bytes);
  out.set_max_persisting_l2_cache_bytes(properties.max_persisting_l2_cache_bytes);
  return out;
}

v1::Support SupportOf(const DeviceStatus& status, const cuda::DeviceProperties* properties) {
  v1::Support out;
  if (status.supports_memory) out.set_memory_info(*status.supports_memory);
  if (status.supports_processes) out.set_process_list(*status.supports_processes);
  if (status.supports_mig) out.set_mig(*status.supports_mig);
  if (status.hears_xids) out.set_xid_events(*status.hears_xids);
  if (status.hardware) {
    out.set_ecc(status.hardware->value.ecc_enabled.has_value());
    out.set_nvlink(status.hardware->value.nvlinks.has_value());
  }
  if (properties != nullptr) {
    out.set_pools(properties->supports_pools);
    out.set_managed_memory(properties->supports_managed_memory);
  }
  return out;
}

void WriteIdentity(const DeviceStatus& status, v1::Device& out) {
  out.set_name(DeviceName(status.id));
  if (status.index) out.set_index(*status.index);
  if (status.identity) {
    out.set_uuid(status.identity->uuid);
    out.set_model(status.identity->model);
    out.set_pci_address(status.identity->pci_address);
  }
  if (status.instance) {
    v1::MigInstance& instance = *out.mutable_mig_instance();
    instance.set_parent(DeviceName(status.parent));
    instance.set_gpu_instance_id(status.instance->gpu_instance_id);
    instance.set_compute_instance_id(status.instance->compute_instance_id);
  }
}

void WritePeers(const DeviceStatus& status, std::span<const DeviceStatus* const> all,
                v1::Device& out) {
  for (const DeviceStatus* other : all) {
    const auto path = status.paths.find(other->id);
    if (path == status.paths.end()) continue;
    v1::Peer& peer = *out.add_peers();
    peer.set_device(DeviceName(other->id));
    if (path->second) peer.set_path(Numbered(*path->second, v1::Peer::Path_MAX));
    peer.set_nvlink_count(NvLinksBetween(status, *other));
  }
}

}  // namespace

std::string DeviceName(const std::string& id) { return FormatName(kDeviceForm, {id}); }

v1::Health::Action ToProto(Health::Action action) {
  constexpr std::array kActions = {v1::Health::NONE, v1::Health::RESTART_APPLICATION,
                                   v1::Health::INVESTIGATE, v1::Health::RESET_GPU,
                                   v1::Health::REBOOT_NODE};
  return kActions.at(std::to_underlying(action));
}

v1::MemoryInfo ToProto(const nvml::Memory& memory, WallTime read_time) {
  v1::MemoryInfo out;
  out.set_total_bytes(memory.total_bytes);
  out.set_free_bytes(memory.free_bytes);
  out.set_used_bytes(memory.used_bytes);
  out.set_driver_reserved_bytes(memory.driver_reserved_bytes);
  *out.mutable_read_time() = ToProto(read_time);
  return out;
}

v1::Fault ToProto(const std::string& reason, const Fault& fault) {
  v1::Fault out;
  out.set_reason(reason);
  out.set_message(fault.message);
  out.set_count(fault.count);
  *out.mutable_first_time() = ToProto(fault.first_time);
  *out.mutable_last_time() = ToProto(fault.last_time);
  return out;
}

v1::Health ToProto(const Health& health) {
  v1::Health out;
  out.set_state(HealthStateToProto(health.state));
  out.set_schedulable(health.schedulable);
  out.set_reason(health.reason);
  out.set_message(health.message);
  out.set_action(ToProto(health.action));
  for (const auto& [reason, fault] : health.faults) *out.add_faults() = ToProto(reason, fault);
  if (health.cordon) {
    out.mutable_cordon()->set_reason(health.cordon->reason);
    *out.mutable_cordon()->mutable_time() = ToProto(health.cordon->time);
  }
  return out;
}

v1::Device ToProto(const DeviceStatus& status, std::span<const DeviceStatus* const> all,
                   const cuda::DeviceProperties* properties) {
  v1::Device out;
  WriteIdentity(status, out);
  WritePeers(status, all, out);
  *out.mutable_health() = ToProto(status.health);
  *out.mutable_supports() = SupportOf(status, properties);
  if (status.mig_enabled) out.set_mig_enabled(*status.mig_enabled);
  if (status.last_read) {
    *out.mutable_read_time() = ToProto(status.last_read->wall);
    *out.mutable_reading_age() = ToProto(status.last_read->age());
  }
  if (status.compute_mode)
    out.set_compute_mode(Numbered(*status.compute_mode, v1::Device::ComputeMode_MAX));
  if (status.processes) out.set_process_count(status.processes->size());
  if (status.memory) {
    *out.mutable_memory() = ToProto(status.memory->value, status.memory->time.wall);
    out.mutable_memory()->set_name(out.name());
    out.mutable_memory()->set_available_bytes(*status.available_bytes);
  }
  out.set_queued_bytes(status.queued_bytes);
  if (status.telemetry) *out.mutable_telemetry() = TelemetryToProto(*status.telemetry);
  if (status.hardware) *out.mutable_hardware() = HardwareToProto(*status.hardware);
  if (properties != nullptr) *out.mutable_properties() = PropertiesToProto(*properties);
  if (status.error) *out.mutable_error() = ToProto(*status.error);
  return out;
}

}  // namespace gpukeeper
