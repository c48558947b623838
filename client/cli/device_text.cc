#include "client/cli/device_text.h"

#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/gpu_choice.h"
#include "client/cli/value_text.h"
#include "common/units.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

std::string NumberIf(bool present, uint64_t value, std::string_view unit = "") {
  return present ? std::format("{}{}", value, unit) : "-";
}

std::string Watts(bool present, uint32_t milliwatts) {
  return NumberIf(present, (milliwatts + 500) / 1000, " W");
}

std::string EccOf(bool present, const v1::EccErrors& errors) {
  return present
             ? std::format("{} corrected, {} uncorrected", errors.corrected(), errors.uncorrected())
             : "-";
}

std::string ThrottlingOf(const v1::Telemetry& now) {
  if (now.throttling().reasons().empty()) return now.has_throttling() ? "nothing" : "-";
  return absl::StrJoin(now.throttling().reasons(), ", ", [](std::string* out, int reason) {
    *out += InWords(v1::Throttling::Reason_Name(reason));
  });
}

std::string RowsOf(const v1::Telemetry& now) {
  const v1::RemappedRows& rows = now.remapped_rows();
  if (!now.has_remapped_rows()) return "-";
  return std::format("{} correctable, {} uncorrectable{}{}", rows.correctable(),
                     rows.uncorrectable(), rows.pending() ? ", one pending" : "",
                     rows.failed() ? ", one failed" : "");
}

std::string SupportOf(const v1::Support& supports) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::Support::GetReflection()->ListFields(supports, &fields);
  std::erase_if(fields, [&](const auto* field) {
    return !v1::Support::GetReflection()->GetBool(supports, field);
  });
  return OrDash(absl::StrJoin(
      fields, ", ", [](std::string* out, const auto* field) { *out += InWords(field->name()); }));
}

std::vector<Row> ReadingsOf(const v1::Device& device) {
  const v1::Telemetry& now = device.telemetry();
  const v1::Hardware& hardware = device.hardware();
  return {
      {"Busy", std::format("{}, memory {}", UtilizationOf(device),
                           NumberIf(now.has_memory_utilization_percent(),
                                    now.memory_utilization_percent(), "%"))},
      {"Temperature", TemperatureOf(device)},
      {"Power", std::format("{} of {}", PowerOf(device),
                            Watts(now.has_power_limit_milliwatts(), now.power_limit_milliwatts()))},
      {"SM clock",
       std::format("{} of {} MHz", NumberIf(now.has_sm_clock_mhz(), now.sm_clock_mhz()),
                   NumberIf(hardware.has_max_sm_clock_mhz(), hardware.max_sm_clock_mhz()))},
      {"Memory clock",
       std::format("{} of {} MHz", NumberIf(now.has_memory_clock_mhz(), now.memory_clock_mhz()),
                   NumberIf(hardware.has_max_memory_clock_mhz(), hardware.max_memory_clock_mhz()))},
      {"Clocks held by", ThrottlingOf(now)},
      {"PCIe",
       std::format("generation {} of {}, {} of {} lanes",
                   NumberIf(now.has_pcie_generation(), now.pcie_generation()),
                   NumberIf(hardware.has_max_pcie_generation(), hardware.max_pcie_generation()),
                   NumberIf(now.has_pcie_lanes(), now.pcie_lanes()),
                   NumberIf(hardware.has_max_pcie_lanes(), hardware.max_pcie_lanes()))},
      {"NVLinks", NumberIf(hardware.has_nvlink_count(), hardware.nvlink_count())},
      {"NUMA node", NumberIf(hardware.has_numa_node(), hardware.numa_node())},
      {"Recent ECC errors", EccOf(now.has_volatile_ecc_errors(), now.volatile_ecc_errors())},
      {"Lifetime ECC errors", EccOf(now.has_lifetime_ecc_errors(), now.lifetime_ecc_errors())},
      {"Remapped rows", RowsOf(now)},
      {"Compute capability", OrDash(hardware.compute_capability())},
  };
}

}  // namespace

std::string ModeOf(const v1::Device& device) {
  if (device.mig_enabled()) return "mig";
  if (device.compute_mode() == v1::Device::COMPUTE_MODE_UNSPECIFIED) return "-";
  return absl::AsciiStrToLower(v1::Device::ComputeMode_Name(device.compute_mode()));
}

std::string UtilizationOf(const v1::Device& device) {
  return NumberIf(device.telemetry().has_utilization_percent(),
                  device.telemetry().utilization_percent(), "%");
}

std::string TemperatureOf(const v1::Device& device) {
  return NumberIf(device.telemetry().has_temperature_celsius(),
                  device.telemetry().temperature_celsius(), " C");
}

std::string PowerOf(const v1::Device& device) {
  return Watts(device.telemetry().has_power_milliwatts(), device.telemetry().power_milliwatts());
}

Cell SummaryOf(const v1::Health& health) {
  std::string text = InWords(v1::Health::State_Name(health.state()));
  const bool works =
      health.state() == v1::Health::HEALTHY || health.state() == v1::Health::DEGRADED;
  if (health.state() == v1::Health::DEGRADED || health.state() == v1::Health::UNHEALTHY)
    text += " (" + health.reason() + ")";
  if (health.has_cordon()) text += ", cordoned";
  if (!works && health.state() != v1::Health::UNKNOWN) return {text, Color::kRed};
  return {text, health.state() == v1::Health::HEALTHY && !health.has_cordon() ? Color::kGreen
                                                                              : Color::kYellow};
}

std::vector<Row> DetailsOf(const v1::Health& health) {
  std::vector<Row> rows = {{"Health", SummaryOf(health)},
                           {"Schedulable", YesNo(health.schedulable())}};
  if (!health.message().empty()) rows.push_back({"Why", health.message()});
  if (health.action() != v1::Health::NONE)
    rows.push_back({"Action", InWords(v1::Health::Action_Name(health.action()))});
  for (const v1::Fault& fault : health.faults())
    rows.push_back({"Fault", std::format("{} Count {}, last at {}.", fault.message(), fault.count(),
                                         TimeOf(fault.last_time()))});
  if (health.has_cordon())
    rows.push_back(
        {"Cordoned", std::format("at {}: {}", TimeOf(health.cordon().time()),
                                 health.cordon().reason().empty() ? "no reason given"
                                                                  : health.cordon().reason())});
  return rows;
}

std::vector<Row> DetailsOf(const v1::Device& device) {
  const v1::MemoryInfo& memory = device.memory();
  const std::chrono::milliseconds age(
      google::protobuf::util::TimeUtil::DurationToMilliseconds(device.reading_age()));
  std::vector<Row> rows = {
      {"GPU", LabelOf(device)}, {"Model", OrDash(device.model())}, {"UUID", OrDash(device.uuid())}};
  rows.push_back(device.has_mig_instance() ? Row{"Part of", IdOf(device.mig_instance().parent())}
                                           : Row{"PCI address", OrDash(device.pci_address())});
  rows.append_range(DetailsOf(device.health()));
  rows.append_range(std::vector<Row>{
      {"Last read", device.has_reading_age() ? FormatDuration(age) + " ago" : "never"},
      {"Memory", memory.has_total_bytes()
                     ? std::format("{} used of {}", FormatBytes(memory.used_bytes()),
                                   FormatBytes(memory.total_bytes()))
                     : "-"},
      {"Processes", NumberIf(device.has_process_count(), device.process_count())},
      {"Compute mode", ModeOf(device)},
  });
  if (device.has_telemetry()) rows.append_range(ReadingsOf(device));
  if (const v1::DeviceProperties& cuda = device.properties(); device.has_properties()) {
    rows.push_back({"Multiprocessors", std::format("{}, of {} threads", cuda.multiprocessor_count(),
                                                   cuda.max_threads_per_multiprocessor())});
    rows.push_back(
        {"L2 cache", std::format("{}, of which {} can persist", FormatBytes(cuda.l2_cache_bytes()),
                                 FormatBytes(cuda.max_persisting_l2_cache_bytes()))});
  }
  rows.push_back({"Supports", SupportOf(device.supports())});
  return rows;
}

}  // namespace gpukeeper::cli
