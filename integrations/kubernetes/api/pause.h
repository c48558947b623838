#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PAUSE_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PAUSE_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace gpukeeper::kubernetes {

// Returns early on `stop`.
inline void Pause(std::chrono::milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
}

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PAUSE_H_
