#ifndef GPUKEEPER_CORE_GATE_LEDGER_H_
#define GPUKEEPER_CORE_GATE_LEDGER_H_

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/gate/kernel_device.h"
#include "core/gate/shared_file.h"

namespace gpukeeper {

inline constexpr uint64_t kNoLimit = UINT64_MAX;

// One lease's accounts, in memory that its processes share with each other and with the daemon. It
// also lists the pieces of the lease's hold: a descriptor that they share too, and whose slots they
// use as a stack. So they need no daemon to keep the limit or the hold.
//
// Any of them can write anything here, so the daemon believes it about this lease alone. Its locks
// belong to a process, and end when that closes any descriptor of the file.
class Ledger {
 public:
  static constexpr size_t kMaxMembers = 4096;
  static constexpr size_t kMaxPieces = 16384;
  // A release leaves the rest of a piece open to others for a moment. What a job has freed stays
  // one piece, however large.
  static constexpr uint64_t kPieceBytes = 256 * kMiB;

  struct Member {
    // A launcher that has only called cuInit is present, but not running.
    bool is_running() const {
      return is_present && !is_suspended && (used_bytes > 0 || process_bytes > kept_bytes);
    }

    std::atomic<bool> is_present;
    std::atomic<bool> is_suspended;
    std::atomic<bool> has_managed_memory;
    // NVML may then count memory for it that the gate does not.
    std::atomic<bool> shares_memory;
    // Whether it has allocated on a GPU where it has no lease.
    std::atomic<bool> has_strayed;
    // What counts against this lease.
    std::atomic<uint64_t> used_bytes;
    // What it used when its suspension began, until that ends. It counts against the limit.
    std::atomic<uint64_t> suspended_bytes;
    // Its part of the hold that is not in the descriptor yet.
    std::atomic<uint64_t> kept_bytes;
    // All that NVML should show for it on this GPU.
    std::atomic<uint64_t> process_bytes;
  };

  // Jobs outlast daemons, so every release must keep this layout.
  struct Data {
    // The daemon writes these six.
    std::atomic<uint64_t> size_bytes;
    std::atomic<uint64_t> limit_bytes;
    // The part of the size that others have for now.
    std::atomic<uint64_t> lent_bytes;
    // What the holder's processes that are no members use.
    std::atomic<uint64_t> ungated_bytes;
    std::atomic<bool> may_hold;
    // The count has proved wrong, so the gate is to refuse nothing.
    std::atomic<bool> is_set_aside;

    // The rest is written under the lock.
    std::atomic<uint64_t> held_bytes;
    // Sums that only rise: what has been released from the hold, and changes of any kind.
    std::atomic<uint64_t> released_bytes;
    std::atomic<uint64_t> changes;
    // Allocations that were refused at the limit, and that had to wait.
    std::atomic<uint64_t> refusals;
    std::atomic<uint64_t> waits;
    // Above the last member that has ever been present.
    std::atomic<uint32_t> member_count;
    // 0 for a hold that has never been in pieces, and otherwise 1 more than it has.
    std::atomic<uint32_t> piece_end;
    std::array<Member, kMaxMembers> members;
    std::array<std::atomic<uint64_t>, kMaxPieces> pieces;
  };

  static Result<Ledger> Create();
  static Result<Ledger> Open(OwnedFile file);

  Data& data() const { return file_.As<Data>(); }
  const SharedFile& file() const { return file_; }

  std::span<Member> members() const;
  // Those whose process lives, by its pid. Never the caller's own.
  std::multimap<pid_t, const Member*> LiveMembers() const;
  bool is_in_pieces() const { return data().piece_end > 0; }
  uint64_t UsedBytes() const;
  // What is held, in the descriptor or not.
  uint64_t HoldBytes() const;
  bool has_managed_memory() const;
  // What should be held: what is neither used nor lent, unless a process is suspended and none is
  // running.
  uint64_t HoldTarget() const;

  // Keeps other processes out, but not this one's other threads.
  // Empty after the timeout, since whoever has it may be stopped.
  std::optional<Cleanup> TryLock(std::chrono::milliseconds timeout = {}) const;

  // The rest needs the lock.

  // Enters this process until it closes the file. Null if there is no place.
  Member* Join() const;
  void ForgetEndedMembers(const Member* own) const;

  // Moves pieces into the hold, and frees their handles. Leaves those that it cannot move.
  void Push(const KernelDevice& device, int hold, std::vector<Piece>& pieces) const;
  // Releases whole pieces until they make `bytes`, or none is left.
  void Pop(const KernelDevice& device, int hold, uint64_t bytes) const;

 private:
  explicit Ledger(SharedFile file) : file_(std::move(file)) {}

  size_t piece_count() const;
  // The pid of the other process that has a member's place.
  std::optional<pid_t> OwnerOf(const Member& member) const;

  SharedFile file_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_LEDGER_H_
