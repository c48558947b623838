#ifndef GPUKEEPER_SERVER_DAEMON_STATE_NODE_RECORD_H_
#define GPUKEEPER_SERVER_DAEMON_STATE_NODE_RECORD_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace gpukeeper {

using WallTime = std::chrono::system_clock::time_point;

struct Fault {
  // Absent for a probe that failed.
  std::optional<unsigned> xid;
  std::string message;
  uint64_t count = 0;
  WallTime first_time;
  WallTime last_time;

  bool operator==(const Fault&) const = default;
};

// By reason.
using Faults = std::map<std::string, Fault>;

struct Cordon {
  std::string reason;
  WallTime time;

  bool operator==(const Cordon&) const = default;
};

struct DeviceRecord {
  // Absent for a MIG instance, and for a GPU that the driver no longer lists.
  std::optional<unsigned> index;
  std::string model;
  // Empty for a MIG instance, and for a GPU that has been replaced or taken away.
  std::string pci_address;
  std::optional<Cordon> cordon;
  Faults faults;

  // Whether it is a GPU that the node should have.
  bool expected() const { return index || !pci_address.empty(); }
  bool worth_keeping() const { return expected() || cordon || !faults.empty(); }
  bool operator==(const DeviceRecord&) const = default;
};

// What outlasts the daemon, besides the journal.
struct NodeRecord {
  // By UUID.
  std::map<std::string, DeviceRecord> devices;
  // The kernel's id of the boot in which the driver was detached.
  std::optional<std::string> detached_in_boot;

  bool operator==(const NodeRecord&) const = default;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STATE_NODE_RECORD_H_
