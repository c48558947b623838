#ifndef GPUKEEPER_COMMON_PROGRAM_FILE_LIMIT_H_
#define GPUKEEPER_COMMON_PROGRAM_FILE_LIMIT_H_

#include <sys/resource.h>

#include <algorithm>

namespace gpukeeper {

// Lets the process open `wanted` files, as far as its hard limit allows. It never lowers the limit.
inline void RaiseFileLimit(rlim_t wanted = RLIM_INFINITY) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, wanted));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_PROGRAM_FILE_LIMIT_H_
