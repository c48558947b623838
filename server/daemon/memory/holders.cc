#include "server/daemon/memory/holders.h"

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "server/daemon/jobs/ancestry.h"

namespace gpukeeper {
namespace {

using LeaseState = LeaseRecord::State;

constexpr auto kWelcomeBudget = wire::kWelcomeTimeout - std::chrono::milliseconds(100);

Result<> CheckCanJoin(const LeaseRecord& lease, const Holder& holder) {
  GK_TRY(CheckNotFailed(lease));
  if (lease.state == LeaseState::kPending)
    return Fail(Reason::kBusy, "Lease {} is still waiting for room. Try again later.", lease.id);
  if (lease.lent_bytes > 0 || lease.lacks_memory())
    return Fail(
        Reason::kBusy,
        "Others have the memory of lease {}, which only a holder with the agent can wait for. "
        "Try again later.",
        lease.id);
  if (holder == Holder() && !lease.has_holder())
    return Fail(Reason::kInvalidArgument,
                "holder is required, since lease {} has none. Name a process or a pod.", lease.id);
  if (!holder.pod_uid.empty() && !lease.holder.pod_uid.empty() &&
      holder.pod_uid != lease.holder.pod_uid)
    return Fail(Reason::kInUse, "Lease {} belongs to pod {}.", lease.id, lease.holder.pod_uid);
  if (holder.process && !lease.members.contains(*holder.process) &&
      lease.members.size() >= LeaseTable::kMaxMembers) {
    return Fail(Reason::kQuotaExceeded, "Lease {} has {} processes. Name their parent instead.",
                lease.id, LeaseTable::kMaxMembers);
  }
  return {};
}

}  // namespace

asio::awaitable<std::vector<HolderFinder::Claimant>> HolderFinder::Trace(
    std::vector<std::shared_ptr<Agent>> agents) {
  std::vector<pid_t> pids;
  pids.reserve(agents.size());
  for (const auto& agent : agents) pids.push_back(agent->key().pid);
  std::map<pid_t, ProcessAncestry> ancestries = co_await proc_->Trace(std::move(pids));
  std::vector<Claimant> claimants;
  for (const auto& agent : agents) {
    const ProcessAncestry& traced = ancestries[agent->key().pid];
    // A connection can outlast its process.
    if (traced.key == agent->key())
      claimants.push_back({traced, agent->lease_tokens(), agent->has_gate()});
  }
  co_return claimants;
}

asio::awaitable<std::vector<LeaseRecord>> HolderFinder::AddMembers(std::string gpu,
                                                                   std::vector<Claimant> claimants,
                                                                   Deadline deadline) {
  const std::vector<const LeaseRecord*> leases = records_->LeasesOn(gpu);
  HolderIndex index;
  std::map<std::string, size_t> by_token;
  for (size_t number = 0; number < leases.size(); ++number) {
    by_token.emplace(leases[number]->token, number);
    index.Add(*leases[number]);
  }
  std::set<size_t> met;
  const auto join = [&](size_t number, const Claimant& claimant) {
    met.insert(number);
    if (claimant.ancestry.key.start)
      table_->AddMember(*leases[number], claimant.ancestry.key, claimant.has_gate);
  };
  for (const Claimant& claimant : claimants) {
    for (const size_t number : index.HeldBy(claimant.ancestry)) join(number, claimant);
    for (const std::string& token : claimant.tokens) {
      if (by_token.contains(token)) join(by_token.at(token), claimant);
    }
  }
  std::vector<LeaseRecord> held;
  held.reserve(met.size());
  for (const size_t number : met) held.push_back(*leases[number]);
  std::vector<SharedFuture<>> releases;
  releases.reserve(met.size());
  for (const LeaseRecord& lease : held) releases.push_back(table_->Claim(lease));
  for (const SharedFuture<>& released : releases) std::ignore = co_await released.Wait(deadline);
  co_return held;
}

asio::awaitable<void> HolderFinder::FindOn(const MemorySnapshot& snapshot) {
  if (snapshot.leases.empty()) co_return;
  std::vector<Claimant> claimants = co_await Trace(agents_->List());
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (gpu_process.ancestry.key.start) claimants.push_back({gpu_process.ancestry});
  }
  // A process that ClaimLease has named may only be the parent of those that use the GPU.
  for (const LeaseRecord& lease : snapshot.leases) {
    if (lease.ungated.empty()) continue;
    table_->Change(lease, [&](LeaseRecord& changed) {
      for (const Claimant& claimant : claimants) {
        if (!claimant.has_gate) continue;
        for (const ProcessKey& ancestor : claimant.ancestry.ancestors) {
          if (snapshot.Find(ancestor) == nullptr && !agents_->Find(ancestor))
            changed.ungated.erase(ancestor);
        }
      }
    });
  }
  co_await AddMembers(snapshot.leases[0].gpu, std::move(claimants), Clock::now() + Gpu::kTimeout);
}

Async<> HolderFinder::OnAgent(std::shared_ptr<Agent> agent) {
  // One with a gate has just asked for its leases.
  if (records_->journal().leases.empty() || agent->has_gate()) co_return Result<>();
  const Deadline deadline = Clock::now() + kWelcomeBudget;
  std::vector<Claimant> claimants = co_await Trace(std::vector(1, agent));
  // A token needs no reading of /proc.
  if (claimants.empty())
    claimants.push_back({{agent->key()}, agent->lease_tokens(), agent->has_gate()});
  const std::vector<LeaseRecord> held = co_await AddMembers("", std::move(claimants), deadline);
  // Save the claim first, so that a restart cannot take the job's memory again.
  if (!held.empty()) std::ignore = co_await records_->Saved().Wait(deadline);
  co_return Result<>();
}

asio::awaitable<std::vector<LeaseRecord>> HolderFinder::OnJoin(pid_t pid,
                                                               std::set<std::string> tokens) {
  if (records_->journal().leases.empty()) co_return std::vector<LeaseRecord>();
  const Deadline deadline = Clock::now() + kWelcomeBudget;
  std::vector<Claimant> claimants(1, {.tokens = std::move(tokens), .has_gate = true});
  if (pid != 0) {
    std::map<pid_t, ProcessAncestry> ancestries = co_await proc_->Trace(std::vector(1, pid));
    claimants[0].ancestry = ancestries[pid];
  }
  const std::vector<LeaseRecord> held = co_await AddMembers("", std::move(claimants), deadline);
  if (!held.empty()) std::ignore = co_await records_->Saved().Wait(deadline);
  co_return held;
}

std::set<ProcessKey> HolderFinder::FindByToken(const std::string& token) const {
  std::set<ProcessKey> processes;
  for (const std::shared_ptr<Agent>& agent : agents_->List()) {
    if (agent->lease_tokens().contains(token) && processes.size() < LeaseTable::kMaxMembers)
      processes.insert(agent->key());
  }
  return processes;
}

Async<> HolderFinder::Claim(std::string id, Holder holder, Deadline deadline) {
  GK_CO_ASSIGN(const LeaseRecord lease, table_->Find(id));
  GK_CO_TRY(CheckCanJoin(lease, holder));
  table_->Change(lease, [&](LeaseRecord& changed) {
    if (!holder.pod_uid.empty()) changed.holder.pod_uid = holder.pod_uid;
    if (!changed.holder.process) changed.holder.process = holder.process;
    if (!holder.process && changed.gated.empty()) changed.ungated.insert(ProcessKey{0});
  });
  if (holder.process) {
    const std::shared_ptr<Agent> agent = agents_->Find(*holder.process);
    table_->AddMember(lease, *holder.process, agent && agent->has_gate());
  }
  GK_CO_TRY(co_await table_->Claim(lease).Wait(deadline));
  co_return co_await records_->Saved().Wait(deadline);
}

Result<> CheckNotFailed(const LeaseRecord& lease) {
  if (lease.state != LeaseState::kFailed) return {};
  Error error = lease.error.value_or(Error());
  error.reason = Reason::kLeaseFailed;
  error.message = std::format("Lease {} has failed. {}", lease.id, error.message);
  return std::unexpected(error);
}

}  // namespace gpukeeper
