#include "server/daemon/workers/worker.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/log/log.h"
#include "core/wire/file_passing.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kExitGrace{1};

Error WithCure(Error error) {
  error.message += Worker::kCure;
  return error;
}

}  // namespace

Error Worker::WithoutCure(Error error) {
  if (error.message.ends_with(kCure)) error.message.resize(error.message.size() - kCure.size());
  return error;
}

Result<OwnedFile> Worker::TakeFile() const {
  GK_ASSIGN(wire::Datagram received, wire::ReceiveDatagram(file_socket_.descriptor));
  if (received.files.size() == 1) return std::move(received.files[0]);
  return Fail(Reason::kInternal, "The worker sent no descriptor.");
}

Result<> Worker::GiveFiles(std::span<const int> files) const {
  return wire::SendDatagram(file_socket_.descriptor, {}, files);
}

void Worker::Stop(Error why) {
  if (end_) return;
  end_ = std::move(why);
  channel_->Close(*end_);
  Spawn(*loop_, [self = shared_from_this()]() -> Async<> {
    // Until it is reaped, the pid cannot be another process's.
    if (!co_await self->exited_.Wait(Clock::now() + kExitGrace)) kill(self->pid_, SIGKILL);
    co_return Result<>();
  });
}

Cleanup Worker::StopAfter(std::chrono::seconds limit) {
  const SharedFuture<> in_time;
  Spawn(*loop_, [self = shared_from_this(), in_time, limit]() -> Async<> {
    if (!co_await in_time.Wait(Clock::now() + limit)) {
      self->Stop(
          {Reason::kDeviceUnresponsive,
           std::format("CUDA did not answer within {}. Look for NVRM lines in the kernel log.",
                       limit)});
    }
    co_return Result<>();
  });
  return Cleanup([in_time] { in_time.Resolve({}); });
}

void Worker::OnExit(int wait_status) {
  if (!end_) {
    end_ = WithCure(
        {Reason::kContextFailed,
         WIFSIGNALED(wait_status)
             ? std::format("Worker {} was killed by signal {}.", pid_, WTERMSIG(wait_status))
             : std::format("Worker {} exited with status {}.", pid_, WEXITSTATUS(wait_status))});
    LOG(WARNING) << end_->message;
  }
  channel_->Close(*end_);
  exited_.Resolve({});
}

Async<wire::AnswerUnion> Worker::Send(std::string device, wire::CallUnion call, Deadline deadline) {
  Result<wire::AnswerUnion> answer =
      co_await channel_->Call(std::move(device), std::move(call), deadline);
  if (answer) {
    const Result<> outcome = wire::CheckAnswer(*answer);
    if (outcome || outcome.error().reason != Reason::kContextFailed) co_return answer;
    Stop(WithCure(outcome.error()));
    co_return std::unexpected(*end_);
  }
  if (channel_->is_open()) co_return answer;

  // Its exit status says more than the broken connection does.
  if (!end_) std::ignore = co_await exited_.Wait(Clock::now() + kExitGrace);
  Stop(WithCure(
      {Reason::kContextFailed, std::format("Worker {} failed. {}", pid_, answer.error().message)}));
  co_return std::unexpected(*end_);
}

}  // namespace gpukeeper
