#include "client/lib/retrying_call.h"
#include "gpukeeper/connection.h"

namespace gpukeeper {
namespace {

bool Safe(const auto& /*request*/) { return true; }
bool Unsafe(const auto& /*request*/) { return false; }
bool IfNamed(const v1::CreateContextRequest& request) { return !request.context_id().empty(); }
bool IfNamed(const v1::CreatePoolRequest& request) { return !request.pool_id().empty(); }
bool IfNamed(const v1::CreateBufferRequest& request) { return !request.buffer_id().empty(); }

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
  GPUKEEPER_METHODS(GPUKEEPER_IMPLEMENT)
#undef GPUKEEPER_IMPLEMENT

 private:
  template <typename Response, typename Request>
  Future<Response> Start(const char* method, const Request& request, bool safe_to_repeat,
                         const CallOptions& options) {
    std::promise<absl::StatusOr<Response>> promise;
    const Cancellation own;
    Future<Response> future(promise.get_future(), own);
    const auto response = std::make_shared<Response>();
    internal::CallSpec spec{method,
                            std::make_unique<Request>(request),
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
