#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_SHARING_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_SHARING_H_

#include <cstdint>
#include <span>

namespace gpukeeper::agent {

// For each request that the kernel has carried out. It has at least four words.
void WatchForSharing(unsigned number, std::span<const uint32_t> words);

// As in "exported GPU memory through CUDA IPC". Null if the process has never shared any.
const char* HowMemoryIsShared();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_SHARING_H_
