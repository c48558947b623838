#ifndef GPUKEEPER_CLIENT_LIB_ENDPOINT_H_
#define GPUKEEPER_CLIENT_LIB_ENDPOINT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gpukeeper/options.h"
#include "grpcpp/channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/status.h"

namespace gpukeeper::internal {

// A daemon, and how to call it.
struct Endpoint {
  static absl::StatusOr<std::shared_ptr<const Endpoint>> Create(ConnectionOptions options);

  // The status with its reason at hand. One from gRPC itself gains the address and some advice.
  absl::Status Explain(const grpc::Status& status) const;

  // With a canonical address.
  ConnectionOptions options;
  std::shared_ptr<grpc::Channel> channel;
  // Where else a daemon was looked for, if no address was given.
  std::vector<std::string> tried_sockets;
  // Kept, so that other endpoints can share what reads its folder.
  std::shared_ptr<grpc::ChannelCredentials> credentials;
};

}  // namespace gpukeeper::internal

#endif  // GPUKEEPER_CLIENT_LIB_ENDPOINT_H_
