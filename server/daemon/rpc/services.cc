#include "server/daemon/rpc/services.h"

#include "gpukeeper/v1/buffer_service.grpc.pb.h"
#include "gpukeeper/v1/context_service.grpc.pb.h"
#include "gpukeeper/v1/device_service.grpc.pb.h"
#include "gpukeeper/v1/lease_service.grpc.pb.h"
#include "gpukeeper/v1/pool_service.grpc.pb.h"
#include "gpukeeper/v1/process_service.grpc.pb.h"
#include "server/daemon/api/handlers.h"

namespace gpukeeper {
namespace {

#define GPUKEEPER_BIND(Method, Response)                                                       \
  grpc::ServerUnaryReactor* Method(grpc::CallbackServerContext* context,                       \
                                   const v1::Method##Request* request, v1::Response* response) \
      override {                                                                               \
    static const std::string kMethod = std::string(kService) + "/" #Method;                    \
    return dispatcher_->Dispatch(kMethod, *context, *request, *response, handlers::Method);    \
  }

#define GPUKEEPER_BIND_STREAM(Method)                                                      \
  grpc::ServerWriteReactor<v1::Method##Response>* Method(                                  \
      grpc::CallbackServerContext* context, const v1::Method##Request* request) override { \
    static const std::string kMethod = std::string(kService) + "/" #Method;                \
    return dispatcher_->DispatchStream<v1::Method##Response>(kMethod, *context, *request,  \
                                                             handlers::Method);            \
  }

#define GPUKEEPER_DEVICE_METHODS_AND_STREAMS(X) \
  GPUKEEPER_DEVICE_METHODS(X) GPUKEEPER_BIND_STREAM(WatchDevices) GPUKEEPER_BIND_STREAM(WatchEvents)

#define GPUKEEPER_SERVICE(Service, METHODS)                                \
  class Service final : public v1::Service::CallbackService {              \
   public:                                                                 \
    static constexpr auto kFullName = v1::Service::service_full_name;      \
    explicit Service(Dispatcher& dispatcher) : dispatcher_(&dispatcher) {} \
    METHODS(GPUKEEPER_BIND)                                                \
   private:                                                                \
    static constexpr std::string_view kService = #Service;                 \
    Dispatcher* dispatcher_;                                               \
  }

GPUKEEPER_SERVICE(DeviceService, GPUKEEPER_DEVICE_METHODS_AND_STREAMS);
GPUKEEPER_SERVICE(ContextService, GPUKEEPER_CONTEXT_METHODS);
GPUKEEPER_SERVICE(PoolService, GPUKEEPER_POOL_METHODS);
GPUKEEPER_SERVICE(BufferService, GPUKEEPER_BUFFER_METHODS);
GPUKEEPER_SERVICE(ProcessService, GPUKEEPER_PROCESS_METHODS);
GPUKEEPER_SERVICE(LeaseService, GPUKEEPER_LEASE_METHODS);

template <typename... Services>
std::vector<NamedService> MakeEach(Dispatcher& dispatcher) {
  std::vector<NamedService> all;
  (all.push_back({Services::kFullName(), std::make_unique<Services>(dispatcher)}), ...);
  return all;
}

}  // namespace

std::vector<NamedService> MakeServices(Dispatcher& dispatcher) {
  return MakeEach<DeviceService, ContextService, PoolService, BufferService, ProcessService,
                  LeaseService>(dispatcher);
}

}  // namespace gpukeeper
