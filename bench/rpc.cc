#include "bench/rpc.h"

#include <chrono>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "gpukeeper/v1/device_service.grpc.pb.h"
#include "gpukeeper/v1/lease_service.grpc.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"

namespace gpukeeper::bench {
namespace {

using google::protobuf::Message;

constexpr std::chrono::seconds kTimeout{60};

std::shared_ptr<grpc::Channel> Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

Rpc::Rpc(const std::string& address) : channel_(Connect(address)) {}

Result<> Rpc::CallEmpty() const {
  grpc::health::v1::HealthCheckResponse response;
  return CallPath("/grpc.health.v1.Health/Check", grpc::health::v1::HealthCheckRequest(), response);
}

Result<> Rpc::WatchLease(const std::string& name,
                         const std::function<bool(const v1::Lease&)>& go_on) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);
  v1::WatchLeasesRequest request;
  request.add_names(name);
  const auto reader = v1::LeaseService::NewStub(channel_)->WatchLeases(&context, request);
  bool is_done = false;
  for (v1::WatchLeasesResponse last; !is_done && reader->Read(&last) && !last.leases().empty();)
    is_done = !go_on(last.leases(0));
  context.TryCancel();
  std::ignore = reader->Finish();
  if (is_done) return {};
  return Fail(Reason::kInternal, "The watch of {} ended early.", name);
}

Result<> Rpc::CallPath(const std::string& path, const Message& request, Message& response) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel_).PrepareUnaryCall(
      &context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  if (queue.Next(&tag, &ok) && status.ok()) return {};
  return Fail(Reason::kInternal, "{} failed. {}", path, status.error_message());
}

class Watchers::Stream final : public grpc::ClientReadReactor<v1::WatchDevicesResponse> {
 public:
  Stream(Watchers& all, const std::string& address)
      : all_(&all), stub_(v1::DeviceService::NewStub(Connect(address))) {
    request_.mutable_interval()->set_nanos(20'000'000);
    stub_->async()->WatchDevices(&context_, &request_, this);
    StartRead(&message_);
    StartCall();
  }

  void Cancel() { context_.TryCancel(); }

  void OnReadDone(bool ok) override {
    if (!ok) return;
    Note(Clock::now());
    StartRead(&message_);
  }

  void OnDone(const grpc::Status& /*status*/) override {
    const std::scoped_lock lock(all_->mutex_);
    ++all_->ended_;
    all_->changed_.notify_all();
  }

 private:
  void Note(Clock::time_point now) {
    const std::scoped_lock lock(all_->mutex_);
    for (const v1::Device& device : message_.devices()) {
      if (device.name() == all_->device_ && device.memory().used_bytes() > all_->above_bytes_)
        all_->seen_.try_emplace(this, now);
    }
    if (all_->seen_.size() >= all_->streams_.size()) all_->changed_.notify_all();
  }

  Watchers* all_;
  std::unique_ptr<v1::DeviceService::Stub> stub_;
  grpc::ClientContext context_;
  v1::WatchDevicesRequest request_;
  v1::WatchDevicesResponse message_;
};

Watchers::Watchers(std::string device) : device_(std::move(device)) {}

Result<std::unique_ptr<Watchers>> Watchers::Start(const std::string& address,
                                                  const std::string& device, int count) {
  std::unique_ptr<Watchers> watchers(new Watchers(device));
  for (int i = 0; i < count; ++i) {
    auto stream = std::make_unique<Stream>(*watchers, address);
    const std::scoped_lock lock(watchers->mutex_);
    watchers->streams_.push_back(std::move(stream));
  }
  GK_TRY(watchers->AwaitAll());
  return watchers;
}

Watchers::~Watchers() {
  for (const auto& stream : streams_) stream->Cancel();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return ended_ == streams_.size(); });
}

Result<std::vector<Clock::time_point>> Watchers::Await(uint64_t used_bytes,
                                                       const std::function<Result<>()>& change) {
  {
    const std::scoped_lock lock(mutex_);
    above_bytes_ = used_bytes;
    seen_.clear();
  }
  GK_TRY(change());
  GK_TRY(AwaitAll());
  const std::scoped_lock lock(mutex_);
  return seen_ | std::views::values | std::ranges::to<std::vector>();
}

Result<> Watchers::AwaitAll() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kTimeout,
                    [this] { return ended_ > 0 || seen_.size() == streams_.size(); });
  if (seen_.size() == streams_.size()) return {};
  return Fail(Reason::kInternal, "Only {} of {} watchers were told, and {} have ended.",
              seen_.size(), streams_.size(), ended_);
}

}  // namespace gpukeeper::bench
