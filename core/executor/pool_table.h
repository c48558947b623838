#ifndef GPUKEEPER_CORE_EXECUTOR_POOL_TABLE_H_
#define GPUKEEPER_CORE_EXECUTOR_POOL_TABLE_H_

#include <map>
#include <string>
#include <vector>

#include "core/cuda/pool.h"
#include "core/executor/resources.h"

namespace gpukeeper {

// A context's pools by id: the default one, those created here, and those borrowed. A current pool
// that is none of these has the id kCurrentPool.
class PoolTable {
 public:
  struct Named {
    std::string id;
    cuda::PoolRef pool;
  };

  explicit PoolTable(const cuda::Device& device) : device_(&device) {}

  // The pool must outlive this table.
  void Borrow(const std::string& id, cuda::PoolRef pool) { named_.emplace(id, pool); }

  // Turns kCurrentPool into the pool's own id.
  Result<Named> Find(const std::string& id) const;

  // A repeat with the same arguments changes nothing.
  Result<PoolInfo> Create(const std::string& id, uint64_t max_size_bytes,
                          const cuda::PoolSettings& settings);
  Result<PoolInfo> Get(const std::string& id) const;
  Result<std::vector<PoolInfo>> List() const;
  // Leaves out a current pool that has no id of its own.
  Result<std::vector<PoolInfo>> ListKnown() const;
  Result<PoolInfo> Update(const std::string& id, const cuda::PoolSettings& changes) const;
  Result<TrimResult> Trim(const std::string& id, uint64_t keep_bytes) const;
  Result<PoolInfo> MakeCurrent(const std::string& id) const;
  Result<PoolInfo> ResetPeaks(const std::string& id) const;
  // Refuses the default pool, and one with live allocations.
  Result<> Delete(const std::string& id);

 private:
  struct Created {
    cuda::Pool pool;
    uint64_t max_size_bytes;
    cuda::PoolSettings initial_settings;
  };

  Result<PoolInfo> Describe(const Named& named) const;

  const cuda::Device* device_;
  std::map<std::string, Created> created_;
  // Those created and those borrowed.
  std::map<std::string, cuda::PoolRef> named_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_POOL_TABLE_H_
