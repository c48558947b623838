#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_USAGE_READER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_USAGE_READER_H_

#include "server/daemon/gpu/sampler.h"
#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/queue_plan.h"

namespace gpukeeper {

// Reads who has how much of the node's memory, and what is left.
class UsageReader {
 public:
  UsageReader(Loop& loop, const Records& records, const Sampler& sampler, Admission& admission,
              UserDirectory& users)
      : loop_(&loop),
        records_(&records),
        sampler_(&sampler),
        admission_(&admission),
        users_(&users) {}

  // The owners have only what they use beyond their leases, or with none. A device that does not
  // answer soon is left out.
  asio::awaitable<QueueFacts> ReadDevices() const;
  // Adds the sizes of the leases as they are now, and an entry for each owner in the queue.
  QueueFacts WithLeases(QueueFacts facts) const;
  UnixUser Describe(const Owner& owner) const;

 private:
  void AddUnleased(const std::string& gpu, const MemorySnapshot& snapshot, QueueFacts& facts) const;
  OwnerUse& EntryOf(const Owner& owner, OwnerUses& uses) const;

  Loop* loop_;
  const Records* records_;
  const Sampler* sampler_;
  Admission* admission_;
  UserDirectory* users_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_USAGE_READER_H_
