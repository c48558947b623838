#include "simulator/cuda/process.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ranges>
#include <tuple>

#include "simulator/cuda/checkpoint_thread.h"
#include "simulator/cuda/kernel_module.h"

namespace gpukeeper::sim {
namespace {

// NVML's indices, in CUDA's order. CUDA_VISIBLE_DEVICES counts up to its first unknown entry.
std::vector<int> VisibleGpus(const Node& node) {
  std::vector<int> all;
  std::vector<int> instances;
  for (int gpu = 0; gpu < node.config().gpu_count; ++gpu) {
    if (node.IsOffTheBus(gpu) || !Node::IsReachable(gpu)) continue;
    const int slots = node.state(gpu).mig_instances;
    if (slots == 0) all.push_back(gpu);
    for (int slot = 0; slot < slots; ++slot) instances.push_back(Node::InstanceOf(gpu, slot));
  }
  const char* order = secure_getenv("CUDA_DEVICE_ORDER");
  const bool pci_order = order != nullptr && std::string_view(order) == "PCI_BUS_ID";
  if (node.config().reverse_cuda_order && !pci_order) std::ranges::reverse(all);

  const char* selection = secure_getenv("CUDA_VISIBLE_DEVICES");
  if (selection == nullptr) return all;
  // A MIG instance is seen only by its UUID, and alone.
  for (const int instance : instances) {
    if (node.UuidText(instance) == selection) return {instance};
  }
  std::vector<int> visible;
  for (const auto part : std::string_view(selection) | std::views::split(',')) {
    const std::string_view entry(part);
    const auto ordinals = std::views::iota(size_t{0}, all.size());
    const auto match = std::ranges::find_if(ordinals, [&](size_t ordinal) {
      return entry == std::to_string(ordinal) ||
             (entry.starts_with("GPU-") && node.UuidText(all[ordinal]).starts_with(entry));
    });
    if (match == ordinals.end() || std::ranges::contains(visible, all[*match])) break;
    visible.push_back(all[*match]);
  }
  return visible;
}

CUresult CheckCurrentContext(const Process& process, Context*& context) {
  const std::vector<CUcontext>& stack = Process::ContextStack();
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  context = process.contexts.Find(stack.back());
  return context != nullptr && context->active ? context->sticky_error
                                               : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

// The real driver begins every call by looking up its thread's state, while it holds no lock. The
// agent's barrier depends on that.
void LookUpThread() {
  static const pthread_key_t kKey = [] {
    pthread_key_t key = 0;
    pthread_key_create(&key, nullptr);
    return key;
  }();
  std::ignore = pthread_getspecific(kKey);
}

}  // namespace

Process& Process::Get() {
  static Process& process = *new Process;
  return process;
}

std::vector<CUcontext>& Process::ContextStack() {
  // The main thread's must outlast its thread-local destructors, which run before exit handlers.
  static auto& main_stack = *new std::vector<CUcontext>;
  thread_local const bool is_main = syscall(SYS_gettid) == getpid();
  if (is_main) return main_stack;
  thread_local std::vector<CUcontext> stack;
  return stack;
}

CUresult Process::Init(void (*inject)()) {
  if (const CUresult status = JoinNode(); status != CUDA_SUCCESS) return status;
  std::call_once(opened_gpus, [&] {
    inject();
    for (const Device& device : devices) OpenDevice(*node, device.gpu);
  });
  return CUDA_SUCCESS;
}

CUresult Process::JoinNode() {
  const std::scoped_lock lock(mutex);
  if (pid != 0) return pid == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
  node = Node::FromEnvironment();
  if (node == nullptr || node->driver_fault() == DriverFault::kNotLoaded ||
      node->driver_fault() == DriverFault::kDenied)
    return CUDA_ERROR_NO_DEVICE;
  if (node->driver_fault() == DriverFault::kMismatch) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  const std::vector<int> gpus = VisibleGpus(*node);
  if (gpus.empty()) return CUDA_ERROR_NO_DEVICE;
  if (!node->Join()) return CUDA_ERROR_OUT_OF_MEMORY;
  LoadKernelModule(*node);
  StartCheckpointThread(node->self());
  for (const int gpu : gpus) {
    const int ordinal = static_cast<int>(devices.size());
    CUmemoryPool pool = pools.Add(gpu, 0, false);
    devices.push_back({ordinal, gpu, AddContext(ordinal, gpu), 0, pool, pool});
  }
  joined_pid = pid = getpid();
  return CUDA_SUCCESS;
}

CUcontext Process::AddContext(int ordinal, int gpu) {
  ContextHandle& handle = context_handles.emplace_back();
  const auto context = std::make_shared<Context>(ordinal, gpu);
  context->captures = handle.captures.get();
  return contexts.objects.emplace(reinterpret_cast<CUcontext>(&handle), context).first->first;
}

void Process::CountCaptures(const Context& context) const {
  if (node->fault(context.gpu) == GpuFault::kUnknownLayouts) return;
  *context.captures = std::ranges::count_if(streams.objects, [&](const auto& entry) {
    return entry.second->context == &context && entry.second->capture;
  });
}

CUresult Process::Activate(Context& context) const {
  if (context.active) return CUDA_SUCCESS;
  if (!node->AddContext(context.gpu)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  if (!OpenChannels(context.gpu) || !context.charge.Resize(ContextBytes(context.limits))) {
    node->RemoveContext(context.gpu);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }

  CheckManagedRange(2 * kMiB);
  context.active = true;
  return CUDA_SUCCESS;
}

void Process::Deactivate(Context& context) {
  if (!context.active) return;
  const auto its_own = [&](const auto& entry) { return entry.second->context == &context; };
  std::erase_if(streams.objects, its_own);
  CountCaptures(context);
  std::erase_if(events.objects, its_own);
  std::erase_if(modules.objects, its_own);
  std::erase_if(functions.objects,
                [&](const auto& entry) { return !modules.Find(entry.second->module); });
  std::erase_if(allocations, [&](const auto& entry) { return entry.second.context == &context; });
  context.charge.Resize(0);
  context.active = false;
  context.flags = 0;
  context.limits = kDefaultLimits;
  context.sticky_error = CUDA_SUCCESS;
  node->RemoveContext(context.gpu);
}

void Process::SynchronizePools(std::optional<CUstream> stream) const {
  for (const std::shared_ptr<Pool>& pool : pools.objects | std::views::values)
    pool->Synchronize(stream);
}

Allocation* Process::FindAllocation(CUdeviceptr address, uint64_t bytes) {
  const auto after = allocations.upper_bound(address);
  if (bytes == 0 || after == allocations.begin()) return nullptr;
  auto& [base, allocation] = *std::prev(after);
  const uint64_t offset = address - base;
  return offset < allocation.size && bytes <= allocation.size - offset ? &allocation : nullptr;
}

void AwaitKernels(const Process& process, const Context& context) {
  while (process.node->fault(context.gpu) == GpuFault::kKernelsWait)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

CUresult BeginUnguardedCall() {
  LookUpThread();
  const Process& process = Process::Get();
  const bool suspended = process.joined_pid == getpid() && process.node->IsCheckpointed();
  return suspended ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

void BeginCallThatCrashesIfSuspended() {
  if (BeginUnguardedCall() != CUDA_SUCCESS) std::ignore = std::raise(SIGSEGV);
}

CUresult WithProcess(const std::function<CUresult(Process&)>& body) {
  LookUpThread();
  Process& process = Process::Get();
  const std::scoped_lock lock(process.mutex);
  if (process.pid != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  return process.node->AwaitUnlocked() ? body(process) : CUDA_ERROR_UNKNOWN;
}

CUresult WithDevice(CUdevice ordinal, const std::function<CUresult(Process&, Device&)>& body) {
  return WithProcess([&](Process& process) {
    if (ordinal < 0 || std::cmp_greater_equal(ordinal, process.devices.size()))
      return CUDA_ERROR_INVALID_DEVICE;
    return body(process, process.devices[ordinal]);
  });
}

CUresult WithWorkingDevice(CUdevice ordinal,
                           const std::function<CUresult(Process&, Device&)>& body) {
  int gpu = 0;
  const CUresult found =
      WithDevice(ordinal, [&](Process&, const Device& device) { return Answer(&gpu, device.gpu); });
  if (found != CUDA_SUCCESS) return found;
  if (Process::Get().node->AwaitGpu(gpu) == GpuFault::kLost) return CUDA_ERROR_UNKNOWN;
  return WithDevice(ordinal, body);
}

CUresult WithContext(const std::function<CUresult(Process&, Context&)>& body) {
  Context* context = nullptr;
  int gpu = 0;
  const CUresult found = WithProcess([&](const Process& process) {
    const CUresult status = CheckCurrentContext(process, context);
    return status == CUDA_SUCCESS ? Answer(&gpu, context->gpu) : status;
  });
  if (found != CUDA_SUCCESS) return found;
  while (Process::Get().node->fault(gpu) == GpuFault::kCallsStall)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const GpuFault fault = Process::Get().node->AwaitGpu(gpu);
  return WithProcess([&](Process& process) {
    if (const CUresult status = CheckCurrentContext(process, context); status != CUDA_SUCCESS)
      return status;
    if (fault == GpuFault::kLost) return context->sticky_error = CUDA_ERROR_LAUNCH_FAILED;
    if (fault == GpuFault::kEcc) return context->sticky_error = CUDA_ERROR_ECC_UNCORRECTABLE;
    if (const uint32_t error = process.node->state(gpu).sticky_error)
      return context->sticky_error = static_cast<CUresult>(error);
    return body(process, *context);
  });
}

CUresult WithStream(CUstream stream, const std::function<CUresult(Process&, Context&)>& body) {
  return WithContext([&](Process& process, Context& context) {
    const bool built_in =
        stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    return built_in || process.streams.Find(stream) ? body(process, context)
                                                    : CUDA_ERROR_INVALID_HANDLE;
  });
}

}  // namespace gpukeeper::sim
