#include "server/daemon/jobs/agent.h"

#include "common/text.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

constexpr size_t kMaxTextBytes = 256;

}  // namespace

Agent::Agent(Loop& loop, const Inventory& inventory, const Records& records, ProcessKey key,
             std::shared_ptr<Channel> channel, const wire::HelloT& hello)
    : loop_(&loop),
      inventory_(&inventory),
      records_(&records),
      key_(key),
      channel_(std::move(channel)),
      release_(Printable(hello.release, kMaxTextBytes)),
      has_barrier_(hello.has_barrier),
      has_gate_(hello.has_gate),
      permissions_(
          Permissions::Parse(std::string_view(hello.allow).substr(0, wire::kMaxAllowBytes))) {
  for (std::string& word : permissions_.unknown) word = Printable(word, kMaxTextBytes);
  for (const std::string_view token : SplitText(
           std::string_view(hello.lease_tokens).substr(0, wire::kMaxTokensBytes), kListSeparators))
    lease_tokens_.emplace(token);
}

bool Agent::frozen() const {
  const SuspensionRecord* suspension = records_->suspension(key_);
  return suspension != nullptr && suspension->frozen;
}

std::unexpected<Error> FailWithSuspended(pid_t pid) {
  return Fail(Reason::kSuspended, "Process {} is suspended. Resume it first.", pid);
}

Async<WorkloadInfo> Agent::Describe(Clock::duration timeout) {
  if (channel_->delay() >= timeout) co_return Unresponsive();
  const SharedFuture<WorkloadInfo> future =
      describing_.Join({}, [self = shared_from_this()]() -> Async<WorkloadInfo> {
        GK_CO_ASSIGN(self->last_description_,
                     co_await self->Ask<WorkloadInfo>("", wire::DescribeWorkloadT{}, kNoDeadline));
        std::set<std::string> seen;
        std::erase_if(self->last_description_.contexts, [&](const WorkloadContext& context) {
          return context.device.uuid.empty() ||
                 self->inventory_->KnownUuid(context.device.uuid) != context.device.uuid ||
                 !seen.insert(context.device.uuid).second;
        });
        co_return self->last_description_;
      });
  Result<WorkloadInfo> described = co_await future.Wait(Clock::now() + timeout);
  co_return future.done() ? described : Unresponsive();
}

Async<CudaActivity> Agent::DescribeActivity() {
  if (!has_barrier_) co_return CudaActivity();
  GK_CO_ASSIGN(
      last_description_.activity,
      co_await AskWithin<CudaActivity>("", wire::DescribeActivityT{}, Clock::now() + kTimeout));
  co_return last_description_.activity;
}

std::unexpected<Error> Agent::Unresponsive() const {
  return Fail(Reason::kAgentUnresponsive,
              "The agent in process {} does not answer: the process is stopped, or an earlier call "
              "has not ended. A call that it has begun may still take effect. Try again later.",
              key_.pid);
}

Async<wire::AnswerUnion> Agent::Send(std::string device, wire::CallUnion call, Deadline deadline) {
  const wire::PrepareSuspendT* prepare = call.AsPrepareSuspend();
  const bool precedes_lock = prepare != nullptr && !prepare->dry_run;
  if (frozen() && !precedes_lock && !call.AsDescribeActivity() && !call.AsSyncLeases() &&
      !call.AsReleaseSpare())
    co_return FailWithSuspended(key_.pid);
  if (channel_->delay() >= kTimeout) co_return Unresponsive();
  Result<wire::AnswerUnion> answer =
      co_await channel_->Call(std::move(device), std::move(call), deadline);
  if (answer || channel_->is_open()) co_return answer;
  co_return Fail(Reason::kNoAgent,
                 "The agent in process {} has gone, most likely with its process. {}", key_.pid,
                 answer.error().message);
}

}  // namespace gpukeeper
