#include "server/daemon/leases/holders.h"

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "server/daemon/processes/holder_index.h"

namespace gpukeeper {
namespace {

using State = LeaseRecord::State;

constexpr auto kLongestGreeting = wire::kWelcomePatience - std::chrono::milliseconds(100);

struct Claimant {
  Lineage lineage;
  std::set<std::string> tokens;
};

asio::awaitable<std::vector<Claimant>> Trace(const Facilities& node,
                                             std::vector<std::shared_ptr<Agent>> agents) {
  std::vector<pid_t> pids;
  pids.reserve(agents.size());
  for (const auto& agent : agents) pids.push_back(agent->key().pid);
  std::map<pid_t, Lineage> lineages = co_await node.host.Trace(std::move(pids));
  std::vector<Claimant> claimants;
  for (const auto& agent : agents) {
    const Lineage& traced = lineages[agent->key().pid];
    // A connection can outlast its process.
    if (traced.key == agent->key()) claimants.push_back({traced, agent->lease_tokens()});
  }
  co_return claimants;
}

// Returns whether any of them holds a lease.
asio::awaitable<bool> Meet(const Facilities& node, LeaseBook& book, std::string gpu,
                           std::vector<Claimant> claimants, Deadline deadline) {
  const std::vector<const LeaseRecord*> leases = node.records.LeasesOn(gpu);
  HolderIndex index;
  std::map<std::string, size_t> by_token;
  for (size_t number = 0; number < leases.size(); ++number) {
    by_token.emplace(leases[number]->token, number);
    index.Add(*leases[number]);
  }
  std::set<size_t> met;
  const auto join = [&](size_t number, const ProcessKey& process) {
    met.insert(number);
    if (!leases[number]->members.contains(process)) book.AddMember(*leases[number], process);
  };
  for (const Claimant& claimant : claimants) {
    for (const size_t number : index.HeldBy(claimant.lineage)) join(number, claimant.lineage.key);
    for (const std::string& token : claimant.tokens) {
      if (by_token.contains(token)) join(by_token.at(token), claimant.lineage.key);
    }
  }
  std::vector<Promise<>> releases;
  releases.reserve(met.size());
  for (const size_t number : met) releases.push_back(book.Claim(*leases[number]));
  for (const Promise<>& released : releases) std::ignore = co_await released.Wait(deadline);
  co_return !releases.empty();
}

Result<> CheckCanJoin(const LeaseRecord& lease, const Holder& holder) {
  GK_TRY(CheckNotFailed(lease));
  if (lease.state == State::kPending)
    return Fail(Reason::kBusy, "Lease {} is still waiting for room. Try again later.", lease.id);
  if (holder == Holder() && !lease.has_holder())
    return Fail(Reason::kInvalidArgument,
                "holder is required, since lease {} has none. Name a process or a pod.", lease.id);
  if (!holder.pod_uid.empty() && !lease.holder.pod_uid.empty() &&
      holder.pod_uid != lease.holder.pod_uid)
    return Fail(Reason::kInUse, "Lease {} belongs to pod {}.", lease.id, lease.holder.pod_uid);
  if (holder.process && !lease.members.contains(*holder.process) &&
      lease.members.size() >= LeaseBook::kMaxMembers) {
    return Fail(Reason::kQuotaExceeded, "Lease {} has {} processes. Name their parent instead.",
                lease.id, LeaseBook::kMaxMembers);
  }
  return {};
}

}  // namespace

asio::awaitable<void> MeetHolders(const Facilities& node, LeaseBook& book, const Room& room) {
  if (room.leases.empty()) co_return;
  std::vector<Claimant> claimants = co_await Trace(node, node.agents.List());
  for (const Tenant& tenant : room.tenants) {
    if (tenant.lineage.key.start) claimants.push_back({tenant.lineage});
  }
  co_await Meet(node, book, room.leases[0].gpu, std::move(claimants),
                Clock::now() + Gpu::kPatience);
}

Async<> MeetAgent(const Facilities& node, LeaseBook& book, std::shared_ptr<Agent> agent) {
  if (node.records.journal().leases.empty()) co_return Result<>();
  const Deadline deadline = Clock::now() + kLongestGreeting;
  std::vector<Claimant> claimants = co_await Trace(node, std::vector(1, agent));
  // A token needs no reading of /proc.
  if (claimants.empty()) claimants.push_back({{agent->key()}, agent->lease_tokens()});
  const bool holds = co_await Meet(node, book, "", std::move(claimants), deadline);
  // Or after a crash the daemon might take the memory from under the holder.
  if (holds) std::ignore = co_await node.records.Saved().Wait(deadline);
  co_return Result<>();
}

Async<> ClaimFor(const Facilities& node, LeaseBook& book, std::string id, Holder holder,
                 Deadline deadline) {
  GK_CO_ASSIGN(const LeaseRecord lease, book.Find(id));
  GK_CO_TRY(CheckCanJoin(lease, holder));
  book.Change(lease, [&](LeaseRecord& changed) {
    if (!holder.pod_uid.empty()) changed.holder.pod_uid = holder.pod_uid;
    if (!changed.holder.process) changed.holder.process = holder.process;
    if (holder.process) changed.members.insert(*holder.process);
  });
  GK_CO_TRY(co_await book.Claim(lease).Wait(deadline));
  co_return co_await node.records.Saved().Wait(deadline);
}

Result<> CheckNotFailed(const LeaseRecord& lease) {
  if (lease.state != State::kFailed) return {};
  Error error = lease.error.value_or(Error());
  error.reason = Reason::kLeaseFailed;
  error.message = std::format("Lease {} has failed. {}", lease.id, error.message);
  return std::unexpected(error);
}

}  // namespace gpukeeper
