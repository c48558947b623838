#ifndef GPUKEEPER_COMMON_SLURM_TITLE_H_
#define GPUKEEPER_COMMON_SLURM_TITLE_H_

#include <charconv>
#include <cstdint>
#include <string_view>

namespace gpukeeper {

// The job in a command line such as "slurmstepd: [17.batch]". 0 for any other.
inline uint32_t SlurmJobInTitle(std::string_view title) {
  constexpr std::string_view kStart = "slurmstepd: [";
  uint32_t id = 0;
  if (title.starts_with(kStart)) std::from_chars(title.begin() + kStart.size(), title.end(), id);
  return id;
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_SLURM_TITLE_H_
