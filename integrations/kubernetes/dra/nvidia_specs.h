#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NVIDIA_SPECS_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NVIDIA_SPECS_H_

#include <chrono>
#include <string>
#include <utility>
#include <vector>

namespace gpukeeper::kubernetes {

// Tells whether NVIDIA's CDI files name a device, without which no container could start. They are
// YAML or JSON, and only searched as text. For one thread.
class NvidiaSpecs {
 public:
  // Without folders, every device counts as there.
  explicit NvidiaSpecs(std::vector<std::string> folders) : folders_(std::move(folders)) {}

  // `device` is as in "nvidia.com/gpu=GPU-…". The files are read again after 5 s.
  bool Has(const std::string& device);

 private:
  void Read();

  std::vector<std::string> folders_;
  std::vector<std::string> texts_;
  std::chrono::steady_clock::time_point next_read_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NVIDIA_SPECS_H_
