#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_PLACEMENT_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_PLACEMENT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gpukeeper {

// A device on which a lease could be granted, and at what cost.
struct Placement {
  std::string gpu;
  size_t suspensions = 0;
  // From caches and by suspensions.
  uint64_t taken_bytes = 0;
  // What would stay available there. Negated, it makes the emptiest device the best.
  int64_t spare_bytes = 0;
  // By the other GPU's UUID.
  std::map<std::string, unsigned> nvlinks;
  // The highest among those that it would suspend for their lower priority.
  std::optional<int32_t> victim_priority;
};

// The positions of the best `count`, ascending. Best is to suspend the fewest and the lowest, then
// to disturb the fewest devices, to have the most NVLinks, to take the least, and last to fit most
// tightly. The search is greedy from each device in turn. There must be `count` to choose from.
std::vector<size_t> ChoosePlacements(const std::vector<Placement>& options, size_t count);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_PLACEMENT_H_
