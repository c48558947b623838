#ifndef GPUKEEPER_SERVER_DAEMON_DEVICES_INVENTORY_H_
#define GPUKEEPER_SERVER_DAEMON_DEVICES_INVENTORY_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/daemon/devices/gpu.h"

namespace gpukeeper {

// The driver and its GPUs, as far as the node has them at present.
class Inventory {
 public:
  struct Attachment {
    nvml::DriverInfo driver;
    std::shared_ptr<const nvml::Nvml> nvml;
    // By index, and never empty.
    std::vector<std::shared_ptr<Gpu>> gpus;
  };

  explicit Inventory(Loop& loop);

  // Never ends. Loads the driver, and loads it again whenever it is missing or stops working.
  Async<> Follow(std::function<void(bool usable)> on_change);

  // Fails with the reason why there is no usable driver.
  Async<Attachment> Attached() const;

  bool simulated() const { return simulated_; }
  // As the last usable driver had it.
  uint64_t pid_namespace() const { return pid_namespace_; }

  // By index, UUID or PCI address. The GPU may be one without an identity.
  Async<std::shared_ptr<Gpu>> Find(std::string selector) const;
  // Also knows a GPU that NVML has shown before, so that its contexts can still be ended.
  Async<std::string> FindUuid(std::string selector) const;
  // Whether NVML has ever shown it.
  bool Knows(std::string_view uuid) const;

 private:
  Async<Attachment> Attach();
  Async<> CheckAttachment(Attachment attachment);
  Async<> IdentifyAll(std::vector<std::shared_ptr<Gpu>> gpus);
  void Publish(Result<Attachment> attachment);

  Loop* loop_;
  BlockingThread driver_thread_;
  Result<Attachment> attachment_;
  std::map<unsigned, nvml::Identity> last_known_;
  Promise<> first_attempt_;
  uint64_t pid_namespace_ = nvml::kHostPidNamespace;
  // Set by the driver's thread.
  std::atomic<bool> simulated_ = false;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_DEVICES_INVENTORY_H_
