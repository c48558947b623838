#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FLEET_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FLEET_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gpukeeper/client.h"

namespace gpukeeper {

struct FleetOptions {
  // Each is as ConnectionOptions::address. A host name stands for all of its addresses, as that of
  // a headless Service does, and is looked up again and again.
  std::vector<std::string> addresses;
  // For every node. Its address is ignored.
  ConnectionOptions connection;

  // A node's changes come at most this often.
  std::chrono::milliseconds interval{500};
  // A node that is silent for two of these and a second is marked.
  std::chrono::milliseconds heartbeat{2000};
  std::chrono::milliseconds lookup_interval{5000};
  // How many nodes to connect to at once. One that takes over 250 ms no longer counts.
  size_t max_connecting = 64;

  // In place of DNS: the addresses that one of `addresses` stands for.
  std::function<absl::StatusOr<std::vector<std::string>>(const std::string&)> look_up;
  // In place of Client::Connect, as for a mock.
  std::function<absl::StatusOr<Client>(const ConnectionOptions&)> connect;
};

// The last that is known of one node.
struct FleetNode {
  // Its name in Kubernetes, or else its host name, or else its address.
  const std::string& name() const;
  // Whether `state` is current.
  bool live() const { return status.ok(); }
  // How old `state` is.
  std::chrono::steady_clock::duration age() const {
    return std::chrono::steady_clock::now() - heard;
  }

  std::string address;
  Client client;
  // Why it is not live.
  absl::Status status;
  // Null until it has answered.
  std::shared_ptr<const v1::WatchDevicesResponse> state;
  std::chrono::steady_clock::time_point heard;
};

// A live view of many nodes, from WatchDevices. Reading it never waits for one. Thread-safe.
class Fleet {
 public:
  using NodePtr = std::shared_ptr<const FleetNode>;

  // Fails only for bad options, and returns at once.
  static absl::StatusOr<std::unique_ptr<Fleet>> Start(FleetOptions options);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  ~Fleet();

  // By address.
  std::vector<NodePtr> Nodes() const;
  // By FleetNode::name. Of several, as while a daemon is replaced, a live one. Null if there is
  // none.
  NodePtr Find(const std::string& name) const;

  // Whether every name has been looked up, and every node has answered or failed, within `timeout`.
  bool WaitUntilComplete(std::chrono::nanoseconds timeout) const;
  // Why the last lookup of a name failed. The nodes that it gave before are kept.
  absl::Status lookup_status() const;

 private:
  class Follower;
  explicit Fleet(std::unique_ptr<Follower> follower);

  std::unique_ptr<Follower> follower_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FLEET_H_
