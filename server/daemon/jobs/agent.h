#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_AGENT_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_AGENT_H_

#include <memory>
#include <optional>
#include <string>

#include "common/permissions.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/jobs/identity.h"
#include "server/daemon/runtime/single_flight.h"
#include "server/daemon/store/records.h"
#include "server/daemon/workers/channel.h"

namespace gpukeeper {

// The agent in one workload. What it says is believed only of its own process.
class Agent final : public Peer, public std::enable_shared_from_this<Agent> {
 public:
  // Once a call has been out this long, further ones fail at once rather than pile up.
  static constexpr std::chrono::seconds kTimeout{2};

  Agent(Loop& loop, const Inventory& inventory, const Records& records, ProcessKey key,
        std::shared_ptr<Channel> channel, const wire::HelloT& hello);

  const ProcessKey& key() const { return key_; }
  const std::string& release() const { return release_; }
  const Permissions& permissions() const { return permissions_; }

  bool allows(Permission permission) const { return permissions_.granted.contains(permission); }
  Clock::time_point connect_time() const { return connect_time_; }
  const std::set<std::string>& lease_tokens() const { return lease_tokens_; }

  // False for an agent of a release that had none.
  bool has_barrier() const { return has_barrier_; }
  // Whether it has asked for its leases, and so keeps their limits and holds.
  bool has_gate() const { return has_gate_; }
  // While its process may be locked, calls that would reach the driver fail with kSuspended and
  // are not sent.
  bool frozen() const;
  // As Ask, but it gives up soon after the deadline, since a workload may be stopped at any moment.
  // For calls whose outcome no account depends on.
  template <typename Answer, typename Call>
  Async<Answer> AskWithin(std::string device, Call call, Deadline deadline) {
    const SharedFuture<Answer> asked =
        Spawn(*loop_, [self = shared_from_this(), device, call, deadline] {
          return self->Ask<Answer>(device, call, deadline);
        });
    Result<Answer> answer = co_await asked.Wait(deadline + kTimeout);
    if (asked.done()) co_return answer;
    co_return Unresponsive();
  }

  // Asks afresh, or joins a question that is out. It never disturbs the workload. The answer
  // has only GPUs that exist, each once.
  Async<WorkloadInfo> Describe(Clock::duration timeout);
  // Its last answer to that, if any.
  const WorkloadInfo& last_description() const { return last_description_; }

  // Asks for the description's activity alone, which a suspended process can tell too.
  Async<CudaActivity> DescribeActivity();

  std::unexpected<Error> Unresponsive() const;

 private:
  Async<wire::AnswerUnion> Send(std::string device, wire::CallUnion call,
                                Deadline deadline) override;

  Loop* loop_;
  const Inventory* inventory_;
  const Records* records_;
  ProcessKey key_;
  std::shared_ptr<Channel> channel_;
  Clock::time_point connect_time_ = Clock::now();
  std::string release_;
  bool has_barrier_;
  bool has_gate_;
  Permissions permissions_;
  std::set<std::string> lease_tokens_;
  SingleFlight<WorkloadInfo> describing_{*loop_};
  WorkloadInfo last_description_;
};

std::unexpected<Error> FailWithSuspended(pid_t pid);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_AGENT_H_
