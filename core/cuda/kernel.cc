#include "core/cuda/kernel.h"

#include <algorithm>
#include <vector>

namespace gpukeeper::cuda {
namespace {

Result<std::vector<size_t>> ParameterSizes(const ContextRef& context, CUfunction function) {
  std::vector<size_t> sizes;
  while (true) {
    size_t offset = 0;
    size_t size = 0;
    const Result<> read = context.Call("read the kernel's parameters", &Api::FuncGetParamInfo,
                                       function, sizes.size(), &offset, &size);
    if (!read && read.error().reason == Reason::kInvalidArgument) return sizes;  // Past the last.
    GK_TRY(read);
    sizes.push_back(size);
  }
}

}  // namespace

Result<> internal::Launch(CUfunction function, const StreamRef& stream, const LaunchShape& shape,
                          void** arguments) {
  const auto& [blocks, threads, shared_memory_bytes] = shape;
  return stream.context().Call("launch the kernel", &Api::LaunchKernel, function, blocks.x,
                               blocks.y, blocks.z, threads.x, threads.y, threads.z,
                               shared_memory_bytes, stream.handle(), arguments, nullptr);
}

Result<CUfunction> ModuleRef::FindFunction(const std::string& name,
                                           std::span<const size_t> sizes) const {
  CUfunction function = nullptr;
  GK_TRY(context_.Call(std::format("find the kernel {}", Quoted(name)), &Api::ModuleGetFunction,
                       &function, handle_, name.c_str()));
  const Result<std::vector<size_t>> actual = ParameterSizes(context_, function);
  if (!actual && actual.error().reason == Reason::kDriverSymbolMissing) return function;
  GK_TRY(actual);
  if (!std::ranges::equal(*actual, sizes)) {
    return Fail(Reason::kInvalidArgument, "The kernel {} takes parameters of {} bytes, not {}.",
                Quoted(name), *actual, sizes);
  }
  return function;
}

Result<Module> LoadModule(const ContextRef& context, const std::string& image) {
  CUmodule module = nullptr;
  GK_TRY(context.Call("load the module", &Api::ModuleLoadData, &module, image.c_str()));
  return Module({context, module},
                context.CallLater("unload a module", &Api::ModuleUnload, module));
}

}  // namespace gpukeeper::cuda
