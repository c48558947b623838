#ifndef GPUKEEPER_SERVER_DAEMON_GPU_SAMPLER_H_
#define GPUKEEPER_SERVER_DAEMON_GPU_SAMPLER_H_

#include <memory>
#include <set>
#include <vector>

#include "server/daemon/gpu/device_reader.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/gpu/xid_listener.h"

namespace gpukeeper {

// Says how much of a GPU's free memory is not reserved. Admission implements it.
class AvailableMemory {
 public:
  // A reading of the memory, and the available part of what is free.
  using Availability = std::pair<nvml::Memory, uint64_t>;

  virtual ~AvailableMemory() = default;
  // Told at once when something is reserved, or a lease or a suspension changes.
  virtual Listeners& listeners() = 0;
  // Whether the GPU has leases or suspended processes.
  virtual bool HasReservations(const std::string& gpu) const = 0;
  virtual Async<Availability> ReadAvailable(std::shared_ptr<Gpu> gpu) = 0;
  // What is left of `free_bytes` after the daemon's managed buffers alone.
  virtual uint64_t LessManaged(const std::string& gpu, uint64_t free_bytes) const = 0;
};

// The one source of readings for watchers, lists and metrics. It reads each GPU apart, as often as
// the keenest watcher needs, and once a second when there is none.
class Sampler {
 public:
  Sampler(Loop& loop, Inventory& inventory, Records& records, AvailableMemory& available,
          XidListener& xids);

  // Every device, in the inventory's order. Empty without a driver. Valid until the next co_await.
  std::vector<const DeviceStatus*> Statuses() const;
  // Null if it has none.
  const DeviceStatus* Find(const std::string& id) const;
  // Also for a device that cannot be read now.
  Health HealthOf(const std::string& uuid) const;
  // Rises whenever the statuses or the driver have changed.
  uint64_t sequence() const { return sequence_; }
  // Told of that.
  Listeners& listeners() { return listeners_; }

  // By id, what requests in the queue wait for.
  void SetQueuedBytes(std::map<std::string, uint64_t> bytes);

  // Keeps memory readings well within `interval` while the result lives.
  [[nodiscard]] Cleanup RequestInterval(Clock::duration interval);
  // The same for the daemon itself, which is no watcher.
  [[nodiscard]] Cleanup RequestOwnInterval(Clock::duration interval);
  size_t watcher_count() const { return intervals_.size() - own_intervals_; }
  // A grant measures the room itself, and needs only to know that the device takes work.
  enum class Purpose { kShow, kGrant };

  // Reads one device, or all for an empty id, afresh. It waits a second at most, and half of the
  // time to the deadline, and not for a GPU that is already that late.
  asio::awaitable<void> Refresh(std::string id, Deadline deadline,
                                Purpose purpose = Purpose::kShow);

 private:
  struct SampledGpu {
    DeviceReader reader;
    std::vector<DeviceStatus> statuses;
    Wakeup wakeup;
    // For the next reading, if someone waits for it.
    std::optional<SharedFuture<>> wanted;
    bool wanted_to_show = false;
    std::optional<Clock::time_point> busy_since;
    bool heard_xid = false;
    bool retired = false;
    // By id, for devices that have leases or suspended processes.
    std::map<std::string, uint64_t> unreserved_bytes;
    // When those were read, and with what memory. That is empty once a promise has changed.
    Clock::time_point reservations_read;
    std::vector<std::optional<Timed<nvml::Memory>>> memory_then;
    Cleanup hear_xids;
  };

  void MatchInventory();
  Async<> Run(std::shared_ptr<SampledGpu> sampled);
  asio::awaitable<void> ReadReservations(SampledGpu& sampled, bool even_if_unchanged) const;
  // Whether anything has changed.
  bool UpdateStatuses(SampledGpu& sampled) const;
  void UpdateAllStatuses();
  void Announce();
  Clock::duration Period() const;

  Loop* loop_;
  Inventory* inventory_;
  Records* records_;
  AvailableMemory* available_;
  XidListener* xids_;
  std::vector<std::shared_ptr<SampledGpu>> gpus_;
  std::multiset<Clock::duration> intervals_;
  size_t own_intervals_ = 0;
  std::map<std::string, uint64_t> queued_bytes_;
  uint64_t sequence_ = 1;
  Listeners listeners_;
  Cleanup hear_inventory_;
  Cleanup hear_records_;
  Cleanup hear_reservations_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_GPU_SAMPLER_H_
