#ifndef GPUKEEPER_SIMULATOR_CUDA_PROCESS_H_
#define GPUKEEPER_SIMULATOR_CUDA_PROCESS_H_

#include <cuda.h>
#include <sys/types.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "simulator/cuda/limit_model.h"
#include "simulator/cuda/pool_model.h"
#include "simulator/cuda/ptx.h"

namespace gpukeeper::sim {

struct Process;

struct Context {
  Context(int ordinal, int gpu) : ordinal(ordinal), gpu(gpu), charge(gpu) {}

  int ordinal;
  int gpu;
  Charge charge;
  bool active = false;
  unsigned flags = 0;
  LimitValues limits = kDefaultLimits;
  // Once set, every call in the context returns it.
  CUresult sticky_error = CUDA_SUCCESS;
  // Small allocations share a block.
  std::weak_ptr<Block> small_plain;
  std::weak_ptr<Block> small_managed;
  // The graph captures under way. The agent looks for this behind the context's handle.
  uint32_t* captures = nullptr;
};

// What a CUcontext points to.
struct ContextHandle {
  std::unique_ptr<uint32_t> captures = std::make_unique<uint32_t>();
};

struct Device {
  int ordinal;
  // NVML's index.
  int gpu;
  CUcontext primary;
  int primary_users = 0;
  CUmemoryPool default_pool;
  CUmemoryPool current_pool;
};

struct Allocation {
  uint64_t size;
  std::shared_ptr<Block> block;
  bool managed = false;
  // One or the other: a pool's allocations outlive contexts.
  const Context* context = nullptr;
  std::shared_ptr<Pool> pool;
  int ordinal;
  uint64_t id;
};

// Memory from cuMemCreate.
struct Hold {
  Hold(int gpu, CUmemAllocationHandleType exports) : charge(gpu), exports(exports) {}

  Charge charge;
  CUmemAllocationHandleType exports;
  // -1 until it is exported.
  int descriptor = -1;
};

// Work that a capture has recorded.
struct Graph {
  std::vector<std::function<CUresult(Process&)>> steps;
};

struct Capture {
  std::thread::id thread;
  CUstreamCaptureMode mode;
  bool broken = false;
  Graph graph;
};

struct Stream {
  const Context* context;
  std::optional<Capture> capture;
};

// Streams do their work at once, so an event has happened unless it waits for a whole context.
struct Event {
  const Context* context;
  bool follows_context = false;
};

struct Module {
  const Context* context;
  std::map<std::string, CUfunction> functions;
};

struct Function {
  CUmodule module;
  PtxKernel kernel;
};

// Objects behind opaque handles. No handle is used twice, so a stale one is always noticed.
template <typename Handle, typename T>
struct HandleTable {
  template <typename... Args>
  Handle Add(Args&&... args) {
    const auto handle = reinterpret_cast<Handle>(++count << 12);
    objects[handle] = std::make_shared<T>(std::forward<Args>(args)...);
    return handle;
  }
  T* Find(Handle handle) const {
    const auto found = objects.find(handle);
    return found == objects.end() ? nullptr : found->second.get();
  }

  std::map<Handle, std::shared_ptr<T>> objects;
  uintptr_t count = 0;
};

// The driver's state in this process. Streams do their work at once.
struct Process {
  // Never destroyed, since programs call the driver from exit handlers.
  static Process& Get();
  // The calling thread's stack of contexts.
  static std::vector<CUcontext>& ContextStack();

  // It calls `inject` before it opens the GPUs, as the real driver does.
  CUresult Init(void (*inject)());
  CUresult JoinNode();
  CUcontext AddContext(int ordinal, int gpu);
  CUresult Activate(Context& context) const;
  void Deactivate(Context& context);
  // Brings the context's count up to date.
  void CountCaptures(const Context& context) const;
  void SynchronizePools(std::optional<CUstream> stream = std::nullopt) const;

  // The allocation that holds all of a range that is not empty.
  Allocation* FindAllocation(CUdeviceptr address, uint64_t bytes);

  std::mutex mutex;
  std::once_flag opened_gpus;
  // Nonzero once initialized. A forked child is not, as with the real driver.
  pid_t pid = 0;
  std::unique_ptr<Node> node;
  // The same as `pid`, for calls that do not take the mutex.
  std::atomic<pid_t> joined_pid = 0;
  std::vector<Device> devices;
  HandleTable<CUcontext, Context> contexts;
  std::deque<ContextHandle> context_handles;
  HandleTable<CUmemoryPool, Pool> pools;
  HandleTable<CUstream, Stream> streams;
  HandleTable<CUevent, Event> events;
  HandleTable<CUmodule, Module> modules;
  HandleTable<CUfunction, Function> functions;
  std::map<CUdeviceptr, Allocation> allocations;
  std::map<CUmemGenericAllocationHandle, Hold> holds;
  uint64_t allocation_count = 0;
  HandleTable<CUgraph, Graph> graphs;
};

// Begins a call that the real driver does not hold while the process is checkpointed. It then fails
// with CUDA_ERROR_OPERATING_SYSTEM, or in the second form crashes.
CUresult BeginUnguardedCall();
void BeginCallThatCrashesIfSuspended();

// Each runs the body of an entry point under the process's lock, if what it names is usable. They
// wait while another process has this one locked or checkpointed.
CUresult WithProcess(const std::function<CUresult(Process&)>& body);
CUresult WithDevice(CUdevice ordinal, const std::function<CUresult(Process&, Device&)>& body);
// These three first wait while the GPU hangs.
CUresult WithWorkingDevice(CUdevice ordinal,
                           const std::function<CUresult(Process&, Device&)>& body);
CUresult WithContext(const std::function<CUresult(Process&, Context&)>& body);
CUresult WithStream(CUstream stream, const std::function<CUresult(Process&, Context&)>& body);

// Blocks for as long as the context's kernels wait, as a call does that needs an idle GPU.
void AwaitKernels(const Process& process, const Context& context);

// For a call that is unsafe during a graph capture, unless the thread's capture mode is relaxed.
// It breaks the captures that forbid it, and then fails.
CUresult CheckCaptures();
// For one that is unsafe in any mode.
CUresult BreakCaptures(Process& process, const Context& context);
// Records `step` if the stream is capturing, and otherwise runs it.
CUresult RunOrRecord(Process& process, CUstream stream, std::function<CUresult(Process&)> step);

// Stores an entry point's result.
template <typename T>
CUresult Answer(T* out, const std::type_identity_t<T>& value) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *out = value;
  return CUDA_SUCCESS;
}

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_PROCESS_H_
