#include "server/daemon/memory/enforcement.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "common/units.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kMinGapOfEvents{10};
constexpr std::chrono::milliseconds kMinGapToReport{500};
constexpr uint64_t kMaxCountError = 64 * kMiB;
constexpr std::chrono::seconds kMaxDisagreement{1};

std::string FindGap(const LeaseRecord& lease, const Holds& holds) {
  const std::shared_ptr<const Hold> hold = holds.Find(lease);
  if (lease.state != LeaseRecord::State::kClaimed) return "";
  if (!lease.set_aside.empty()) return lease.set_aside;
  if (nvml::IsMigUuid(lease.gpu))
    return "The gate does not work on MIG instances, so the memory is only booked.";
  if (holds.AwaitsAgent(lease) && lease.gated.empty())
    return "Its holder's agent has not reported since the daemon restarted. It may be stopped.";
  const bool may_hold = hold != nullptr && hold->ledger.data().may_hold;
  if (!lease.ungated.empty() && !may_hold) {
    const pid_t pid = lease.ungated.rbegin()->pid;
    return std::format(
        "{} has no agent, or an earlier release's, so it has no limit and the memory is only "
        "booked. "
        "Start it under 'gpukeeper run'.",
        pid == 0 ? "Its holder" : std::format("Process {}", pid));
  }
  if (hold == nullptr) return "";
  if (!hold->is_in_pieces())
    return "No hold could be made for the agent, as on a full GPU or an unknown driver, so the "
           "memory is only booked.";
  if (hold->ledger.has_managed_memory())
    return "Its holder uses managed memory, which the limit does not cover, so the rest is only "
           "booked.";
  return "";
}

// The process that has grown the most outside any lease.
std::string NameTaker(const MemorySnapshot& snapshot,
                      const std::map<pid_t, uint64_t>& bytes_before) {
  std::pair<uint64_t, uint64_t> most;
  pid_t taker = 0;
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    const ProcessKey& process = gpu_process.ancestry.key;
    const uint64_t above = snapshot.AboveLease(process);
    const auto before = bytes_before.find(process.pid);
    const uint64_t growth =
        SaturatingSubtract(gpu_process.bytes, before == bytes_before.end() ? 0 : before->second);
    if (const std::pair rank(std::min(above, growth), above); rank > most) {
      most = rank;
      taker = process.pid;
    }
  }
  return taker == 0 ? ""
                    : std::format(
                          " Process {} has taken it. The holder waits until that frees memory, or "
                          "the lease is shrunk or deleted.",
                          taker);
}

}  // namespace

Enforcement ReadEnforcement(const LeaseRecord& lease, const Holds& holds) {
  const std::shared_ptr<const Hold> hold = holds.Find(lease);
  Enforcement enforcement{.held_bytes = lease.held_bytes.value_or(0), .gap = FindGap(lease, holds)};
  if (!hold) return enforcement;
  const Ledger::Data& data = hold->ledger.data();
  if (hold->is_in_pieces())
    enforcement.held_bytes = std::min<uint64_t>(data.held_bytes, lease.size_bytes);
  enforcement.refusals = data.refusals;
  enforcement.waits = data.waits;
  return enforcement;
}

void EnforcementMonitor::Inspect(const std::string& gpu, const MemorySnapshot& snapshot) {
  SeenGpu& seen_gpu = gpus_[gpu];
  std::map<std::string, Seen> before = std::exchange(seen_gpu.leases, {});
  const std::map<std::string, uint64_t> use = snapshot.Use();
  for (const LeaseRecord& read : snapshot.leases) {
    const LeaseRecord* current = table_->Current(read);
    if (current == nullptr || current->state != LeaseRecord::State::kClaimed) continue;
    const LeaseRecord lease = *current;
    Seen& seen = seen_gpu.leases[KeyOf(lease)] = before[KeyOf(lease)];
    ReportUse(lease, use.at(lease.id));
    ReportCounts(lease, snapshot, seen_gpu, seen);
    const std::shared_ptr<const Hold> hold = holds_->Find(lease);
    if (hold) InspectMembers(lease, hold->ledger, snapshot, seen);
    // As when a lease has been claimed for a process that was running already.
    const size_t joined = hold ? hold->ledger.LiveMembers().size() : 0;
    if (joined < lease.gated.size() && !nvml::IsMigUuid(gpu)) holds_->Sync(lease);
  }
  if (snapshot.booked_bytes > kMaxCountError) return;
  seen_gpu.undisputed_bytes.clear();
  for (const GpuProcess& each : snapshot.gpu_processes)
    seen_gpu.undisputed_bytes[each.ancestry.key.pid] = each.bytes;
}

void EnforcementMonitor::ReportUse(const LeaseRecord& lease, uint64_t used_bytes) {
  if (used_bytes > lease.size_bytes && !lease.is_exceeded) {
    table_->Announce(lease,
                     std::format("is exceeded: its holder uses {}.", FormatBytes(used_bytes)),
                     LeaseNotice::Kind::kExceeded);
  }
  table_->Change(lease, [&](LeaseRecord& changed) {
    changed.is_exceeded = used_bytes > lease.size_bytes;
    changed.is_over_limit = used_bytes > lease.limit_bytes;
  });
}

void EnforcementMonitor::ReportCounts(const LeaseRecord& lease, const MemorySnapshot& snapshot,
                                      const SeenGpu& gpu, Seen& seen) const {
  using enum LeaseNotice::Kind;
  const Enforcement now = ReadEnforcement(lease, *holds_);
  Enforcement& told = seen.enforcement;
  // A gap that closes at once is none, as when a process is seen just before its agent.
  seen.has_gap_since = now.gap.empty() ? kNoDeadline : std::min(seen.has_gap_since, Clock::now());
  const bool is_settled = now.gap.empty() || Clock::now() - kMinGapToReport >= seen.has_gap_since;
  if (is_settled && std::exchange(told.gap, now.gap) != now.gap && !now.gap.empty())
    table_->Announce(lease, "is not fully enforced. " + now.gap, kNotEnforced);
  if (Clock::now() >= seen.next_limit_event && table_->AnnounceRefusals(lease))
    seen.next_limit_event = Clock::now() + kMinGapOfEvents;
  if (now.waits > told.waits && Clock::now() >= seen.next_wait_event) {
    table_->Announce(lease,
                     "has had to wait for its memory." + NameTaker(snapshot, gpu.undisputed_bytes),
                     kMemoryTaken);
    told.waits = now.waits;
    seen.next_wait_event = Clock::now() + kMinGapOfEvents;
  }
}

void EnforcementMonitor::InspectMembers(const LeaseRecord& lease, const Ledger& ledger,
                                        const MemorySnapshot& snapshot, Seen& seen) {
  std::string disagreement;
  std::set<pid_t> strays;
  const auto members = ledger.LiveMembers();
  uint64_t ungated_bytes = 0;
  for (const GpuProcess& each : snapshot.gpu_processes) {
    if (each.presence == GpuProcess::Presence::kRunning &&
        lease.ungated.contains(each.ancestry.key) && !members.contains(each.ancestry.key.pid))
      ungated_bytes += each.bytes;
  }
  ledger.data().ungated_bytes = ungated_bytes;
  for (const auto& live : members) {
    const pid_t pid = live.first;
    const Ledger::Member* member = live.second;
    if (member->has_strayed) strays.insert(pid);
    const auto listed = std::ranges::find_if(snapshot.gpu_processes, [&](const GpuProcess& each) {
      return each.ancestry.key.pid == pid && each.presence == GpuProcess::Presence::kRunning;
    });
    if (listed == snapshot.gpu_processes.end() || !snapshot.traced || listed->bytes == 0 ||
        member->shares_memory)
      continue;
    const uint64_t counted = member->process_bytes;
    if (std::max(counted, listed->bytes) - std::min(counted, listed->bytes) <= kMaxCountError)
      continue;
    disagreement =
        std::format("The gate counts {} for process {} and NVML {}, so the gate has stepped aside.",
                    FormatBytes(counted), pid, FormatBytes(listed->bytes));
  }
  for (const pid_t pid : strays) {
    if (seen.strays.contains(pid)) continue;
    table_->Announce(lease,
                     std::format("is on one GPU, and its process {} also uses one where it has no "
                                 "lease. It may have changed CUDA_VISIBLE_DEVICES.",
                                 pid),
                     LeaseNotice::Kind::kStrayed);
  }
  seen.strays = strays;

  const uint64_t changes = ledger.data().changes;
  const bool is_at_rest = std::exchange(seen.changes, changes) == changes;
  seen.disagrees_since = disagreement.empty() || !is_at_rest
                             ? kNoDeadline
                             : std::min(seen.disagrees_since, Clock::now());
  if (Clock::now() - kMaxDisagreement < seen.disagrees_since || !lease.set_aside.empty()) return;
  table_->Change(lease, [&](LeaseRecord& changed) { changed.set_aside = disagreement; });
}

}  // namespace gpukeeper
