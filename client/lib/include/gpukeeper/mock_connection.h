#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_MOCK_CONNECTION_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_MOCK_CONNECTION_H_

#include <gmock/gmock.h>

#include "gpukeeper/connection.h"

namespace gpukeeper {

// For testing code that uses a Client. An action can return a response or an absl::Status. A call
// with no action is UNIMPLEMENTED.
class MockConnection : public Connection {
 public:
  MockConnection() {
#define GPUKEEPER_DEFAULT(Service, Method, Response, Repeat) \
  ON_CALL(*this, Method).WillByDefault(::testing::Return(Connection::Method({}, {})));
    GPUKEEPER_INTERNAL_METHODS(GPUKEEPER_DEFAULT)
#undef GPUKEEPER_DEFAULT
#define GPUKEEPER_DEFAULT(Service, Method) \
  ON_CALL(*this, Method).WillByDefault(::testing::Return(Connection::Method({}, {}, {})));
    GPUKEEPER_INTERNAL_STREAMS(GPUKEEPER_DEFAULT)
#undef GPUKEEPER_DEFAULT
  }

#define GPUKEEPER_MOCK(Service, Method, Response, Repeat)                                     \
  MOCK_METHOD(Future<v1::Response>, Method, (const v1::Method##Request&, const CallOptions&), \
              (override));
  GPUKEEPER_INTERNAL_METHODS(GPUKEEPER_MOCK)
#undef GPUKEEPER_MOCK

  // An action calls the observer, and returns the absl::Status with which the watch has ended.
#define GPUKEEPER_MOCK(Service, Method)                                                        \
  MOCK_METHOD(                                                                                 \
      Watch, Method,                                                                           \
      (const v1::Method##Request&, const Observer<v1::Method##Response>&, const CallOptions&), \
      (override));
  GPUKEEPER_INTERNAL_STREAMS(GPUKEEPER_MOCK)
#undef GPUKEEPER_MOCK
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_MOCK_CONNECTION_H_
