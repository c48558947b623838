#include "core/cuda/context.h"

#include "core/cuda/device.h"

namespace gpukeeper::cuda {
namespace {

Result<> PopContext(const Driver& driver) {
  CUcontext popped = nullptr;
  return driver.Call("restore the previous context", &Api::CtxPopCurrent, &popped);
}

}  // namespace

Result<ContextScope> ContextRef::Enter() const {
  GK_TRY(driver_->Call("make the context current", &Api::CtxPushCurrent, handle_));
  return ContextScope([driver = driver_] { driver->ReportCleanup(PopContext(*driver)); });
}

Result<unsigned> ContextRef::ApiVersion() const {
  unsigned version = 0;
  GK_TRY(
      driver_->Call("read the context's API version", &Api::CtxGetApiVersion, handle_, &version));
  return version;
}

Result<unsigned> ContextRef::Flags() const {
  unsigned flags = 0;
  GK_TRY(Call("read the context's flags", &Api::CtxGetFlags, &flags));
  return flags;
}

Result<MemoryInfo> ContextRef::Memory() const {
  MemoryInfo memory;
  GK_TRY(Call("read free memory", &Api::MemGetInfo, &memory.free_bytes, &memory.total_bytes));
  return memory;
}

Result<> ContextRef::Synchronize() const {
  return Call("synchronize the context", &Api::CtxSynchronize);
}

Result<uint64_t> ContextRef::Get(Limit limit) const {
  const LimitSpec& spec = SpecOf(limit);
  uint64_t value = 0;
  Result<> read =
      Call(std::format("read {}", spec.name), &Api::CtxGetLimit, &value, spec.driver_id);
  if (!read && read.error().reason == Reason::kUnsupported) {
    read.error().message = std::format("This GPU does not support {}. Leave it out.", spec.name);
  }
  GK_TRY(read);
  return value;
}

Result<> ContextRef::Set(Limit limit, uint64_t value) const {
  const LimitSpec& spec = SpecOf(limit);
  const std::string attempt = std::format("set {} to {}", spec.name, value);
  if (value > spec.max) {
    return Fail(Reason::kInvalidArgument, "Could not {}: no GPU takes more than {}.", attempt,
                spec.max);
  }
  Result<> set = Call(attempt, &Api::CtxSetLimit, spec.driver_id, value);
  if (!set && set.error().reason == Reason::kInvalidArgument) {
    set.error().message += " Try a smaller value.";
  }
  return set;
}

Result<Limits> ContextRef::GetLimits() const {
  Limits limits;
  for (const LimitSpec& spec : kLimitSpecs) {
    const Result<uint64_t> value = Get(spec.key);
    if (value) {
      limits[spec.key] = *value;
    } else if (value.error().reason != Reason::kUnsupported) {
      return std::unexpected(value.error());
    }
  }
  return limits;
}

Result<Context> CreateContext(const Device& device, unsigned flags) {
  const Driver& driver = device.driver();
  CUcontext handle = nullptr;
  GK_TRY(driver.Call("create a context", &Api::CtxCreate, &handle, flags, device.handle()));
  Context context({driver, handle, device.handle()},
                  driver.CallLater("destroy a context", &Api::CtxDestroy, handle));
  GK_TRY(PopContext(driver));  // Creating it made it current.
  return context;
}

Result<PrimaryContext> RetainPrimaryContext(const Device& device) {
  const Driver& driver = device.driver();
  CUcontext handle = nullptr;
  GK_TRY(driver.Call("make the primary context", &Api::DevicePrimaryCtxRetain, &handle,
                     device.handle()));
  return PrimaryContext({driver, handle, device.handle()},
                        driver.CallLater("release the primary context",
                                         &Api::DevicePrimaryCtxRelease, device.handle()));
}

Result<bool> IsPrimaryContextActive(const Device& device) {
  unsigned flags = 0;
  int active = 0;
  GK_TRY(device.driver().Call("read the primary context's state", &Api::DevicePrimaryCtxGetState,
                              device.handle(), &flags, &active));
  return active != 0;
}

Result<PrimaryContext> ShareActivePrimaryContext(const Device& device) {
  GK_ASSIGN(const bool active, IsPrimaryContextActive(device));
  if (!active) return Fail(Reason::kNotFound, "The process has ended its context on the GPU.");
  return RetainPrimaryContext(device);
}

Result<std::optional<ContextRef>> CurrentContext(const Driver& driver) {
  CUcontext handle = nullptr;
  GK_TRY(driver.Call("read the current context", &Api::CtxGetCurrent, &handle));
  if (handle == nullptr) return std::nullopt;
  CUdevice device = 0;
  GK_TRY(driver.Call("read the current device", &Api::CtxGetDevice, &device));
  return ContextRef(driver, handle, device);
}

}  // namespace gpukeeper::cuda
