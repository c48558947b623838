#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CONNECTION_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CONNECTION_H_

#include <memory>

#include "gpukeeper/future.h"
#include "gpukeeper/methods.h"
#include "gpukeeper/options.h"
#include "gpukeeper/watch.h"

namespace gpukeeper {

// What a Client calls: one method for each RPC. Implementations are thread-safe.
class Connection {
 public:
  virtual ~Connection() = default;

  // Not pure, so that your own implementation still compiles when the API grows.
#define GPUKEEPER_DECLARE(Service, Method, Response, Repeat)                            \
  virtual Future<v1::Response> Method(const v1::Method##Request&, const CallOptions&) { \
    return absl::UnimplementedError("This connection has no " #Method ".");             \
  }
  GPUKEEPER_INTERNAL_METHODS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE

#define GPUKEEPER_DECLARE(Service, Method)                                                \
  virtual Watch Method(const v1::Method##Request&, const Observer<v1::Method##Response>&, \
                       const CallOptions&) {                                              \
    return absl::UnimplementedError("This connection has no " #Method ".");               \
  }
  GPUKEEPER_INTERNAL_STREAMS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE
};

// A connection over gRPC. It fails only for bad options: it connects at the first call, and again
// whenever it has to.
absl::StatusOr<std::shared_ptr<Connection>> MakeConnection(const ConnectionOptions& options = {});

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CONNECTION_H_
