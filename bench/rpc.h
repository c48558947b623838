#ifndef GPUKEEPER_BENCH_RPC_H_
#define GPUKEEPER_BENCH_RPC_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/samples.h"
#include "google/protobuf/message.h"
#include "gpukeeper/v1/lease_service.pb.h"

namespace grpc {
class Channel;
}

namespace gpukeeper::bench {

// One connection, with nothing between the caller and gRPC. Thread-safe.
class Rpc {
 public:
  explicit Rpc(const std::string& address);

  // `method` is as in "DeviceService/GetNode".
  template <typename Response>
  Result<Response> Call(std::string_view method, const google::protobuf::Message& request) const {
    Response response;
    GK_TRY(CallPath(std::format("/gpukeeper.v1.{}", method), request, response));
    return response;
  }

  // Reads WatchLeases for one lease, until `go_on` returns false.
  Result<> WatchLease(const std::string& name,
                      const std::function<bool(const v1::Lease&)>& go_on) const;

  // The health check, which gRPC answers itself on the thread that read it.
  Result<> CallEmpty() const;

 private:
  Result<> CallPath(const std::string& path, const google::protobuf::Message& request,
                    google::protobuf::Message& response) const;

  std::shared_ptr<grpc::Channel> channel_;
};

// WatchDevices streams at the shortest interval, each on a connection of its own.
class Watchers {
 public:
  // Returns once each has had its first message.
  static Result<std::unique_ptr<Watchers>> Start(const std::string& address,
                                                 const std::string& device, int count);
  Watchers(const Watchers&) = delete;
  Watchers& operator=(const Watchers&) = delete;
  ~Watchers();

  // Makes the change, and returns when each watcher first saw more than `used_bytes` in use.
  Result<std::vector<Clock::time_point>> Await(uint64_t used_bytes,
                                               const std::function<Result<>()>& change);

 private:
  class Stream;
  explicit Watchers(std::string device);
  Result<> AwaitAll();

  std::string device_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Empty while any message will do.
  std::optional<uint64_t> above_bytes_;
  std::map<const Stream*, Clock::time_point> seen_;
  size_t ended_ = 0;
};

}  // namespace gpukeeper::bench

#endif  // GPUKEEPER_BENCH_RPC_H_
