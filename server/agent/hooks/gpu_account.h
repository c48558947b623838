#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_GPU_ACCOUNT_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_GPU_ACCOUNT_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/gate/booking_board.h"
#include "core/gate/excess_allowance.h"
#include "core/gate/kernel_device.h"
#include "core/wire/frame.h"
#include "server/agent/hooks/lease_share.h"
#include "server/agent/hooks/spare_memory.h"

namespace gpukeeper::agent {

// What this process has on one GPU, and the leases that it counts against. For one thread at a
// time.
//
// The process fills its leases in turn, oldest first. Its limit is the sum of theirs.
class GpuAccount {
 public:
  enum class Outcome {
    kDone,
    kOverLimit,
    // It is beyond the leases, and the GPU has no room.
    kRefused,
    // It needs what a lease has lent, which the daemon gives back whole.
    kLent,
    // The GPU has the room, but it is promised to others.
    kBooked,
    // The GPU has more room than the daemon last saw, which may be a hold that is changing hands.
    kUnconfirmed,
    // It is within the leases, and somebody has taken their memory.
    kShouldWait,
    // The same, but the room may never come: they are only booked.
    kMayWait,
  };

  struct Allocation {
    KernelDevice device;
    Piece piece;
    Booking booking;
    // A reclaim, a checkpoint or a restore needs it, so that no limit applies.
    bool is_exempt;
    // Whether the caller can ask the daemon for what a lease has lent.
    bool can_ask;
    // Whether it allows reclaim or suspend.
    bool may_give;
    // Asks the kernel. Empty if it has no room, and otherwise the size that it gave, if any.
    std::function<std::optional<uint64_t>()> send;
  };

  struct Figures {
    uint64_t total_bytes;
    uint64_t free_bytes;
  };

  Outcome Allocate(const Allocation& allocation);
  // What to ask the daemon for, so that `bytes` more would fit. It leaves the GPU's name out.
  wire::AskForRoomT NeedFor(uint64_t bytes) const;
  // Whether it has no whole context yet, and neither a hold nor the GPU has room for the driver's
  // own small needs.
  bool LacksRoomToStart() const;
  // An allocation that finds no room may wait, as long as it leaves the process within `bytes`.
  void set_former_bytes(uint64_t bytes) { former_bytes_ = bytes; }
  uint64_t former_bytes() const { return former_bytes_; }
  // True if the memory has become part of a hold, so that the kernel must not be asked.
  bool Free(uint32_t client, uint32_t handle);
  // Call it before the kernel frees a client or a device, with all that is under it.
  void Close(uint32_t client, uint32_t handle, bool is_checkpoint);
  void Open(const KernelDevice& device) { devices_.push_back(device); }
  const KernelDevice* Find(uint32_t client, uint32_t handle) const;

  // The figures that the job is to see in place of the real ones.
  Figures Show(Figures real, uint64_t booked_bytes);

  // Call it before a request that could clash with a handle that the job believes to be free.
  void FlushFreed();
  bool Keeps(uint32_t handle) const;
  // Whether it has a lease here, and the GPU is too full for the driver's own small needs.
  bool LacksHeadroom() const;
  // Whether its leases also have that much left.
  bool IsOwedHeadroom() const;
  // Releases some of the hold if headroom is lacking. Call Refill after the request.
  void MakeHeadroom();
  void Refill();
  // Brings the holds to their targets, and moves all of them into their descriptors.
  void Settle();

  // Makes these its leases, in this order. One without a ledger must be among those that it has.
  void SetLeases(std::vector<std::pair<std::string, std::optional<LeaseShare::Files>>> leases);
  void ReleaseSpare();
  void RestoreSpare();
  void BeginSuspension();
  void EndRestore(bool is_running);
  const std::list<LeaseShare>& leases() const { return leases_; }
  uint64_t used_bytes() const { return used_bytes_; }

 private:
  // Holds the locks of all the ledgers, and brings them up to date as it ends.
  class Change;

  // The one that it works on holds with.
  const KernelDevice* device() const { return devices_.empty() ? nullptr : &devices_.back(); }
  void Use(const KernelDevice& device);
  // Divides `bytes` among the leases.
  void Charge(uint64_t bytes);
  uint64_t Sum(uint64_t (LeaseShare::*figure)() const) const;
  uint64_t HoldBytes() const;
  // What its leases keep back for the driver's own needs in their processes.
  uint64_t DriverBytes() const;
  uint64_t Limit() const;
  // Whether it keeps spare memory while it uses that much.
  bool NeedsSpare(uint64_t bytes) const;
  void ForgetEndedMembers() const;
  bool IsSetAside() const;
  // kDone if the kernel is worth asking.
  Outcome CheckRoom(const Allocation& allocation, uint64_t beyond_leases);
  // Asks the kernel, once the holds have released their part. As Allocation::send.
  std::optional<uint64_t> ReleaseAndSend(const Allocation& allocation, uint64_t beyond_leases);
  // Releases at least that much of the holds, whatever their targets. False if they are empty.
  bool ReleaseMore(uint64_t bytes);
  void Drop(std::list<LeaseShare>& leases) const;

  std::vector<KernelDevice> devices_;
  struct Object {
    uint32_t device;
    uint64_t bytes;
  };
  // By client and handle.
  std::map<std::pair<uint32_t, uint32_t>, Object> objects_;
  uint64_t used_bytes_ = 0;
  // What it had before it gave caches back, until it has as much again.
  uint64_t former_bytes_ = 0;
  std::list<LeaseShare> leases_;
  bool is_suspended_ = false;
  bool may_give_ = false;
  SpareMemory spare_;
  // What it had spare, from ReleaseSpare until RestoreSpare.
  std::optional<uint64_t> released_spare_;
  ExcessAllowance allowance_;
  // Whether a lease keeps a handle of the job's.
  bool has_freed_ = false;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_GPU_ACCOUNT_H_
