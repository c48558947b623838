#ifndef GPUKEEPER_CORE_CUDA_DEVICE_THREAD_H_
#define GPUKEEPER_CORE_CUDA_DEVICE_THREAD_H_

#include <future>
#include <type_traits>
#include <utility>

#include "core/base/task_thread.h"
#include "core/cuda/device.h"

namespace gpukeeper::cuda {

// A thread dedicated to one device. Thread-safe. The destructor waits for what was queued.
class DeviceThread {
 public:
  explicit DeviceThread(Device& device) : device_(&device) {}

  // Queues `task`, which takes the Device and returns a Result. It runs with that device current;
  // if the device cannot be made current, the future holds that error instead.
  template <typename Task>
  std::future<std::invoke_result_t<Task, Device&>> Run(Task task) {
    return thread_.Run([device = device_,
                        task = std::move(task)]() mutable -> std::invoke_result_t<Task, Device&> {
      GK_TRY(device->MakeCurrent());
      return task(*device);
    });
  }

 private:
  Device* device_;
  TaskThread thread_;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_DEVICE_THREAD_H_
