#include "simulator/nvml/session.h"

#include <cstdlib>
#include <format>
#include <mutex>

namespace gpukeeper::sim {
namespace {

std::mutex mutex;
int init_count = 0;

// Never destroyed, since other threads may call while the process exits.
std::shared_ptr<const Session>& OpenSession() {
  static auto& session = *new std::shared_ptr<const Session>;
  return session;
}

}  // namespace

std::shared_ptr<const Session> Session::Current() {
  const std::scoped_lock lock(mutex);
  return OpenSession();
}

nvmlReturn_t DriverStatus(const Node* node) {
  switch (node == nullptr ? DriverFault::kNotLoaded : node->driver_fault().load()) {
    case DriverFault::kNone:
      return NVML_SUCCESS;
    case DriverFault::kNotLoaded:
      return NVML_ERROR_DRIVER_NOT_LOADED;
    case DriverFault::kMismatch:
      return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    case DriverFault::kDenied:
      break;
  }
  return NVML_ERROR_UNKNOWN;
}

nvmlReturn_t CopyText(const std::string& text, std::span<char> out) {
  if (text.size() >= out.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  out[text.copy(out.data(), out.size())] = '\0';
  return NVML_SUCCESS;
}

nvmlPciInfo_t PciInfo(unsigned bus) {
  nvmlPciInfo_t pci{.bus = bus};
  CopyText(std::format("0000:{:02X}:00.0", bus), pci.busIdLegacy);
  CopyText(std::format("00000000:{:02X}:00.0", bus), pci.busId);
  return pci;
}

extern "C" {

// How gpukeeperd knows that a node is simulated.
const char* gpukeeperSimulatedDeviceFolder() {
  const char* node = secure_getenv(kNodeVariable);
  static const std::string kFolder = node != nullptr ? Node::DeviceFolder(node) : "";
  return kFolder.c_str();
}

uint64_t gpukeeperSimulatedPidNamespace() {
  const std::shared_ptr<const Session> session = Session::Current();
  return session ? session->node->pid_namespace() : 0;
}

nvmlReturn_t nvmlInit_v2() {
  const std::scoped_lock lock(mutex);
  Session session{Node::FromEnvironment()};
  if (const nvmlReturn_t status = DriverStatus(session.node.get()); status != NVML_SUCCESS)
    return status;
  for (int gpu = 0; gpu < session.node->config().gpu_count; ++gpu) {
    if (session.node->fault(gpu) != GpuFault::kMissing && Node::IsReachable(gpu))
      session.gpus.push_back(gpu);
  }
  if (init_count++ == 0) OpenSession() = std::make_shared<const Session>(std::move(session));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() {
  const std::scoped_lock lock(mutex);
  if (init_count == 0) return NVML_ERROR_UNINITIALIZED;
  if (--init_count == 0) OpenSession().reset();
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
      return "Driver/library version mismatch";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return WithSession(version, [&](const Session& session) {
    return CopyText(std::format("{}.0.0", session.node->config().driver_branch), {version, length});
  });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return WithSession(version, [&](const Session& session) {
    return Answer(version, session.node->config().cuda_version);
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
