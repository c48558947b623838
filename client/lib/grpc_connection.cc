#include "client/lib/reconnecting_stream.h"
#include "client/lib/retrying_call.h"
#include "gpukeeper/connection.h"

namespace gpukeeper {
namespace {

bool Safe(const auto& /*request*/) { return true; }
bool Unsafe(const auto& /*request*/) { return false; }
bool IfNamed(const v1::CreateContextRequest& request) { return !request.context_id().empty(); }
bool IfNamed(const v1::CreatePoolRequest& request) { return !request.pool_id().empty(); }
bool IfNamed(const v1::CreateBufferRequest& request) { return !request.buffer_id().empty(); }
bool IfNamed(const v1::CreateLeaseRequest& request) { return !request.lease_id().empty(); }
bool IfNamed(const v1::BatchCreateLeasesRequest& request) { return !request.batch_id().empty(); }

void Resume(v1::WatchDevicesRequest& /*request*/, const v1::WatchDevicesResponse& /*last*/) {}
void Resume(v1::WatchLeasesRequest& /*request*/, const v1::WatchLeasesResponse& /*last*/) {}
void Resume(v1::WatchEventsRequest& request, const v1::WatchEventsResponse& last) {
  request.set_cursor(last.cursor());
}

std::chrono::milliseconds LongestSilence(const auto& request) {
  using std::chrono::seconds;
  // The daemon refuses one that is out of these bounds.
  const seconds whole(std::clamp<int64_t>(request.heartbeat().seconds(), 0, 60));
  const auto part = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::nanoseconds(std::max(0, request.heartbeat().nanos())));
  return 3 * (request.has_heartbeat() ? whole + part : seconds(5)) + seconds(1);
}

class GrpcConnection final : public Connection {
 public:
  explicit GrpcConnection(std::shared_ptr<const internal::Endpoint> endpoint)
      : endpoint_(std::move(endpoint)) {}

#define GPUKEEPER_IMPLEMENT(Service, Method, Response, Repeat)                                  \
  Future<v1::Response> Method(const v1::Method##Request& request, const CallOptions& options)   \
      override {                                                                                \
    return Start<v1::Response>("/gpukeeper.v1." #Service "/" #Method, request, Repeat(request), \
                               options);                                                        \
  }
  GPUKEEPER_INTERNAL_METHODS(GPUKEEPER_IMPLEMENT)
#undef GPUKEEPER_IMPLEMENT

#define GPUKEEPER_IMPLEMENT(Service, Method)                                                       \
  Watch Method(const v1::Method##Request& request, const Observer<v1::Method##Response>& observer, \
               const CallOptions& options) override {                                              \
    return Follow("/gpukeeper.v1." #Service "/" #Method, request, observer, options);              \
  }
  GPUKEEPER_INTERNAL_STREAMS(GPUKEEPER_IMPLEMENT)
#undef GPUKEEPER_IMPLEMENT

 private:
  template <typename Response, typename Request>
  Watch Follow(const char* method, const Request& first, const Observer<Response>& observer,
               const CallOptions& options) {
    std::promise<absl::Status> promise;
    const Cancellation own;
    Watch watch(promise.get_future(), own);
    const auto request = std::make_shared<Request>(first);
    const auto response = std::make_shared<Response>();
    internal::StreamSpec spec{
        method, request, response, options.timeout.value_or(LongestSilence(first)), {own}};
    if (options.cancellation) spec.cancellations.push_back(*options.cancellation);
    spec.on_message = [request, response, on_message = observer.on_message] {
      Resume(*request, *response);
      if (on_message) on_message(*response);
    };
    spec.on_interruption = observer.on_interruption;
    spec.done = [promise = std::move(promise)](absl::Status status) mutable {
      promise.set_value(std::move(status));
    };
    internal::StartStream(endpoint_, std::move(spec));
    return watch;
  }

  template <typename Response, typename Request>
  Future<Response> Start(const char* method, const Request& request, bool safe_to_repeat,
                         const CallOptions& options) {
    std::promise<absl::StatusOr<Response>> promise;
    const Cancellation own;
    Future<Response> future(promise.get_future(), own);
    const auto response = std::make_shared<Response>();
    auto sent = std::make_unique<Request>(request);
    if constexpr (requires { request.reason(); }) {
      if (request.reason().empty()) sent->set_reason(endpoint_->options.reason);
    }
    internal::CallSpec spec{method,
                            std::move(sent),
                            response,
                            safe_to_repeat,
                            options.timeout.value_or(endpoint_->options.timeout),
                            {own}};
    if (options.cancellation) spec.cancellations.push_back(*options.cancellation);
    spec.done = [promise = std::move(promise), response](absl::Status status) mutable {
      promise.set_value(status.ok() ? absl::StatusOr<Response>(std::move(*response))
                                    : std::move(status));
    };
    internal::StartCall(endpoint_, std::move(spec));
    return future;
  }

  std::shared_ptr<const internal::Endpoint> endpoint_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> MakeConnection(const ConnectionOptions& options) {
  absl::StatusOr<std::shared_ptr<const internal::Endpoint>> endpoint =
      internal::Endpoint::Create(options);
  if (!endpoint.ok()) return endpoint.status();
  return std::make_shared<GrpcConnection>(*std::move(endpoint));
}

}  // namespace gpukeeper
