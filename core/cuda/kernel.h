#ifndef GPUKEEPER_CORE_CUDA_KERNEL_H_
#define GPUKEEPER_CORE_CUDA_KERNEL_H_

#include <array>
#include <concepts>
#include <span>
#include <string>
#include <type_traits>

#include "core/base/owned.h"
#include "core/cuda/stream.h"

namespace gpukeeper::cuda {

struct Dim3 {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

struct LaunchShape {
  Dim3 blocks;
  Dim3 threads_per_block;
  unsigned shared_memory_bytes = 0;
};

// Host pointers are left out: pass a DevicePtr.
template <typename T>
concept KernelParameter = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

// The parameter's own type, with no arithmetic conversion. A DevicePtr may gain const.
template <typename Arg, typename Parameter>
concept KernelArgument =
    std::same_as<Arg, Parameter> || (std::is_class_v<Arg> && std::convertible_to<Arg, Parameter> &&
                                     sizeof(Arg) == sizeof(Parameter));

namespace internal {
Result<> Launch(CUfunction function, const StreamRef& stream, const LaunchShape& shape,
                void** arguments);
}  // namespace internal

// A kernel that takes `Parameters`. Its module must outlive it.
template <KernelParameter... Parameters>
class Kernel {
 public:
  explicit Kernel(CUfunction function) : function_(function) {}

  // Queues a launch. The arguments are copied before it returns.
  template <typename... Args>
    requires(sizeof...(Args) == sizeof...(Parameters) && (KernelArgument<Args, Parameters> && ...))
  Result<> Launch(const StreamRef& stream, const LaunchShape& shape, Args... args) const {
    return LaunchConverted(stream, shape, args...);
  }

 private:
  Result<> LaunchConverted(const StreamRef& stream, const LaunchShape& shape,
                           Parameters... args) const {
    std::array<void*, sizeof...(Parameters)> addresses = {&args...};
    return internal::Launch(function_, stream, shape, addresses.data());
  }

  CUfunction function_;
};

// Borrowed device code.
class ModuleRef {
 public:
  ModuleRef(ContextRef context, CUmodule handle) : context_(context), handle_(handle) {}

  // From driver 550 on, fails unless the kernel's parameters have this count and these sizes.
  template <KernelParameter... Parameters>
  Result<Kernel<Parameters...>> GetKernel(const std::string& name) const {
    constexpr std::array<size_t, sizeof...(Parameters)> kSizes = {sizeof(Parameters)...};
    GK_ASSIGN(CUfunction function, FindFunction(name, kSizes));
    return Kernel<Parameters...>(function);
  }

 private:
  Result<CUfunction> FindFunction(const std::string& name, std::span<const size_t> sizes) const;

  ContextRef context_;
  CUmodule handle_;
};

using Module = Owned<ModuleRef>;

// `image` is PTX text, a cubin or a fatbin.
Result<Module> LoadModule(const ContextRef& context, const std::string& image);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_KERNEL_H_
