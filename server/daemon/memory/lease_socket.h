#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_SOCKET_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_SOCKET_H_

#include <filesystem>
#include <vector>

#include "asio/local/datagram_protocol.hpp"
#include "core/wire/file_passing.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/wait_table.h"

namespace gpukeeper {

// Answers agents' Join messages: gives a process the ledgers and holds of its leases, and after a
// restart takes them back from it. Each is one datagram, so no number of jobs can use the socket
// up. Requests for room come here too, and go to the WaitTable.
class LeaseSocket {
 public:
  LeaseSocket(Loop& loop, const Records& records, Holds& holds, const LeaseTable& table,
              HolderFinder& holders, WaitTable& waits)
      : loop_(&loop),
        records_(&records),
        holds_(&holds),
        table_(&table),
        holders_(&holders),
        waits_(&waits),
        socket_(loop) {}

  // Replaces any file at `path`. Every user may send to it.
  Result<> Listen(const std::filesystem::path& path);

 private:
  // What an agent has, by key.
  using Offers = std::map<std::string, Hold>;

  Async<> ReceiveForever();
  Async<> Answer(wire::Datagram& request);
  // Gives the lease a ledger if it should have one.
  asio::awaitable<void> Provide(LeaseRecord lease, Offers& offers);
  Result<> Reply(const wire::Datagram& request, const std::vector<LeaseRecord>& leases,
                 const std::map<std::string, ino_t>& known) const;

  Loop* loop_;
  const Records* records_;
  Holds* holds_;
  const LeaseTable* table_;
  HolderFinder* holders_;
  WaitTable* waits_;
  asio::local::datagram_protocol::socket socket_;
  size_t unanswered_ = 0;
  // Until then, a lease's ledger may still come back from one of its processes.
  Deadline reunion_end_;
  std::set<std::string> claimed_at_start_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_SOCKET_H_
