#include <bit>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

constexpr unsigned kApiVersion = 3020;

bool AreValidFlags(unsigned flags) {
  return (flags & ~CU_CTX_FLAGS_MASK) == 0 && std::popcount(flags & CU_CTX_SCHED_MASK) <= 1;
}

CUcontext CurrentHandle() {
  return Process::ContextStack().empty() ? nullptr : Process::ContextStack().back();
}

}  // namespace

extern "C" {

CUresult cuCtxCreate(CUcontext* out, CUctxCreateParams* /*parameters*/, unsigned flags,
                     CUdevice ordinal) {
  return WithWorkingDevice(ordinal, [&](Process& process, const Device& device) {
    if (out == nullptr || !AreValidFlags(flags)) return CUDA_ERROR_INVALID_VALUE;
    CUcontext handle = process.AddContext(ordinal, device.gpu);
    Context& context = *process.contexts.Find(handle);
    if (const CUresult status = process.Activate(context); status != CUDA_SUCCESS) {
      process.contexts.objects.erase(handle);
      return status;
    }
    context.flags = flags;
    Process::ContextStack().push_back(handle);
    return Answer(out, handle);
  });
}

CUresult cuCtxDestroy(CUcontext handle) {
  return WithProcess([&](Process& process) {
    Context* context = process.contexts.Find(handle);
    if (context == nullptr || process.devices[context->ordinal].primary == handle)
      return CUDA_ERROR_INVALID_CONTEXT;
    process.Deactivate(*context);
    process.contexts.objects.erase(handle);
    if (CurrentHandle() == handle) Process::ContextStack().pop_back();
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice ordinal) {
  return WithWorkingDevice(ordinal, [&](const Process& process, Device& device) {
    if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (const CUresult status = process.Activate(*process.contexts.Find(device.primary));
        status != CUDA_SUCCESS)
      return status;
    ++device.primary_users;
    return Answer(out, device.primary);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return WithDevice(ordinal, [](Process& process, Device& device) {
    if (device.primary_users == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--device.primary_users == 0) process.Deactivate(*process.contexts.Find(device.primary));
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return WithDevice(ordinal, [](Process& process, const Device& device) {
    process.Deactivate(*process.contexts.Find(device.primary));
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return WithDevice(ordinal, [&](const Process& process, const Device& device) {
    return AreValidFlags(flags) ? Answer(&process.contexts.Find(device.primary)->flags, flags)
                                : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  return WithDevice(ordinal, [&](const Process& process, const Device& device) {
    const Context& primary = *process.contexts.Find(device.primary);
    Answer(flags, primary.flags);
    return Answer(active, primary.active);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return WithProcess([&](const Process& process) {
    if (process.contexts.Find(handle) == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    Process::ContextStack().push_back(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent(CUcontext* out) {
  return WithProcess([&](Process&) {
    if (CurrentHandle() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    Answer(out, CurrentHandle());
    Process::ContextStack().pop_back();
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return WithProcess([&](const Process& process) {
    if (handle != nullptr && process.contexts.Find(handle) == nullptr)
      return CUDA_ERROR_INVALID_CONTEXT;
    if (CurrentHandle() != nullptr) Process::ContextStack().pop_back();
    if (handle != nullptr) Process::ContextStack().push_back(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext* out) {
  return WithProcess([&](Process&) { return Answer(out, CurrentHandle()); });
}

CUresult cuCtxGetDevice(CUdevice* out) { return cuCtxGetDevice_v2(out, nullptr); }

CUresult cuCtxGetDevice_v2(CUdevice* out, CUcontext handle) {
  return WithProcess([&](const Process& process) {
    const Context* context = process.contexts.Find(handle ? handle : CurrentHandle());
    return context ? Answer(out, context->ordinal) : CUDA_ERROR_INVALID_CONTEXT;
  });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return WithProcess([&](const Process& process) {
    const Context* context = process.contexts.Find(handle ? handle : CurrentHandle());
    return context && context->active ? Answer(version, kApiVersion) : CUDA_ERROR_INVALID_CONTEXT;
  });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return WithContext([&](const Process& process, const Context& context) {
    const bool primary = process.devices[context.ordinal].primary == CurrentHandle();
    return Answer(flags, context.flags | (primary ? unsigned{CU_CTX_MAP_HOST} : 0));
  });
}

CUresult cuCtxSynchronize() {
  BeginCallThatCrashesIfSuspended();
  return WithContext([](Process& process, const Context& context) {
    const CUresult status = BreakCaptures(process, context);
    if (status == CUDA_SUCCESS) process.SynchronizePools();
    return status;
  });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  BeginCallThatCrashesIfSuspended();
  if (handle == nullptr) return cuCtxSynchronize();
  if (const CUresult status = cuCtxPushCurrent(handle); status != CUDA_SUCCESS) return status;
  const CUresult status = cuCtxSynchronize();
  cuCtxPopCurrent(nullptr);
  return status;
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return WithContext([&](Process&, const Context& context) {
    const CUresult status = CheckLimit(limit);
    return status == CUDA_SUCCESS ? Answer(value, context.limits.at(limit)) : status;
  });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithContext([&](Process&, Context& context) {
    const std::expected<uint64_t, CUresult> adjusted = AdjustLimit(limit, value);
    if (!adjusted) return adjusted.error();
    LimitValues limits = context.limits;
    limits.at(limit) = *adjusted;
    return context.charge.Resize(ContextBytes(limits)) ? Answer(&context.limits, limits)
                                                       : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
