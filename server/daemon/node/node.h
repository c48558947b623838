#ifndef GPUKEEPER_SERVER_DAEMON_NODE_NODE_H_
#define GPUKEEPER_SERVER_DAEMON_NODE_NODE_H_

#include <filesystem>
#include <string>
#include <utility>

#include "server/daemon/leases/grantor.h"
#include "server/daemon/leases/lease_patrol.h"

namespace gpukeeper {

// The libraries that keep a node's memory, each after those that it uses. No server is among them.
struct Node {
  struct Options {
    std::filesystem::path worker;
    Host::Options host;
    std::string instance_id;
    CountReclaimed count_reclaimed;
  };

  // Begins all that runs by itself, on the loop.
  void Start();
  // Lets a suspension's step end, ends the workers, saves, and stops the loop.
  Async<> Stop();

  Options options;
  Store store;

  Loop loop{1};
  Records records{loop, std::move(store)};
  EventLog events{options.instance_id};
  Inventory inventory{loop, records};
  Launcher launcher{loop, options.worker};
  Host host{loop, inventory, options.host};
  Admission admission{inventory, records, host};
  Agents agents{loop, inventory, records, host};
  ProcessTable processes{loop, inventory, records, host, agents};
  XidListener xids{loop, records, events};
  Sampler sampler{loop, inventory, records, admission, xids};
  Facilities facilities{loop,
                        records,
                        events,
                        inventory,
                        launcher,
                        host,
                        admission,
                        agents,
                        processes,
                        sampler,
                        options.count_reclaimed};
  Suspender suspender{facilities};
  LeaseBook leases{facilities};
  LeasePatrol lease_patrol{facilities, leases};
  Grantor grantor{facilities, leases, suspender};
};

// The worker's program, from the package that this one is in.
Result<std::filesystem::path> FindWorker();

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_NODE_NODE_H_
