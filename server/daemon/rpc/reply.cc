#include "server/daemon/rpc/reply.h"

#include <memory>
#include <string_view>
#include <utility>

#include "server/daemon/rpc/status.h"

namespace gpukeeper {

using google::protobuf::Message;

std::shared_ptr<Reply> Reply::Create(Message& response, std::string_view method, Shared& shared) {
  ++shared.unsent;
  const auto reply = std::make_shared<Reply>(response, method, shared);
  return reply->self_ = reply;
}

void Reply::Send(const Result<std::unique_ptr<Message>>& result) {
  if (sent_.exchange(true)) return;
  if (result) response_->GetReflection()->Swap(response_, result->get());
  End(result ? grpc::Status::OK : ToStatus(result.error()));
}

void Reply::OnCancel() {
  if (!sent_.exchange(true)) End(grpc::Status::CANCELLED);
}

void Reply::OnDone() { const std::shared_ptr<Reply> last = std::move(self_); }

// Writing takes longer than most handlers, so other callers are not kept waiting for it. A lone
// caller is spared the change of thread.
void Reply::End(const grpc::Status& status) {
  if (--shared_->unsent == 0) {
    Write(status);
  } else {
    shared_->threads->Run([this, status] { Write(status); });
  }
}

void Reply::Write(const grpc::Status& status) {
  shared_->counters->CountCall(method_, CodeName(status));
  shared_->counters->TimeCall(method_, Clock::now() - began_);
  Finish(status);
}

}  // namespace gpukeeper
