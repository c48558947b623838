#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_LEASE_SHARE_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_LEASE_SHARE_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/owned_file.h"
#include "core/gate/kernel_device.h"
#include "core/gate/ledger.h"

namespace gpukeeper::agent {

// This process's part in one lease: what it uses of it, and its work on the hold. Call Lock
// around the methods that change anything.
//
// Moving memory into the hold's descriptor takes a millisecond. So what the job frees, and what is
// left over from a release, is first kept under the process's own handles, and moved later.
class LeaseShare {
 public:
  static constexpr std::chrono::milliseconds kLockTimeout{1000};

  struct Files {
    std::string key;
    std::string gpu;
    bool is_for_restore = false;
    Ledger ledger;
    std::optional<OwnedFile> hold;
  };

  LeaseShare(Files files, Ledger::Member& member) : files_(std::move(files)), member_(&member) {}

  const Files& files() const { return files_; }
  const Ledger& ledger() const { return files_.ledger; }
  Ledger::Member& member() const { return *member_; }

  // If a stopped process has the ledger's lock, this gives up. The methods then leave the hold's
  // descriptor and the other members alone.
  [[nodiscard]] Cleanup Lock();
  void ForgetEndedMembers() const;

  // Whether its unused part is meant to be held, even if a full GPU has allowed no hold.
  bool IsGuaranteed() const;
  // How much of the size, and of the limit, the lease's other processes leave to this one.
  uint64_t PromisedLeft() const;
  uint64_t LimitLeft() const;
  // The first of those, less what the lease has lent.
  uint64_t SizeLeft() const;
  uint64_t LackingBytes() const;
  // The lease's other processes that have memory, or had until they were suspended.
  uint64_t CountOtherUsers() const;

  // Releases at least what is held beyond the target, the piece under `first_handle` first.
  void Release(const KernelDevice& device, uint32_t first_handle = 0, uint64_t extra_bytes = 0);
  // Takes what the hold lacks, as far as the GPU has room.
  void Refill(const KernelDevice& device);
  // Makes memory that the job has freed part of the hold. False if the hold lacks less than that.
  bool Keep(const Piece& piece);
  bool Keeps(uint32_t handle) const;
  // Moves what it keeps into the hold's descriptor.
  void Flush(const KernelDevice& device);
  void FreeKept(const KernelDevice& device);

 private:
  void CountKept();

  Files files_;
  Ledger::Member* member_;
  bool is_locked_out_ = false;
  // The newest is last.
  std::vector<Piece> kept_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_LEASE_SHARE_H_
