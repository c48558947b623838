#include "server/agent/workload_pools.h"

#include <ranges>

#include "server/agent/registry.h"

namespace gpukeeper::agent {

WorkloadPools::WorkloadPools(const cuda::Device& device) : table(device) {
  for (const std::string& name : Registry::Get().List<RegisteredPool>() | std::views::keys) {
    auto loan = Registry::Get().Borrow<RegisteredPool>(name);
    if (!loan || loan->thing.ordinal != device.ordinal()) continue;
    table.Borrow(name,
                 {device.driver(), static_cast<CUmemoryPool>(loan->thing.handle), device.handle()});
    loans.push_back(std::move(loan->give_back));
  }
}

}  // namespace gpukeeper::agent
