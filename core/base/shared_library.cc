#include "core/base/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <ranges>

namespace gpukeeper {
namespace {

// glibc never looks again at a search folder that was missing once, and a driver installer may
// create its folder after we start.
void* OpenFromSearchPath(const std::string& name, int flags) {
  const char* search_path = secure_getenv("LD_LIBRARY_PATH");
  if (search_path == nullptr || name.contains('/')) return nullptr;
  for (const auto folder : std::string_view(search_path) | std::views::split(':')) {
    if (folder.empty()) continue;
    const std::string path = std::format("{}/{}", std::string_view(folder), name);
    if (void* handle = dlopen(path.c_str(), flags)) return handle;
  }
  return nullptr;
}

}  // namespace

Result<SharedLibrary> SharedLibrary::Open(const std::string& name, Unload unload) {
  const int flags = RTLD_NOW | RTLD_LOCAL | (unload == Unload::kNever ? RTLD_NODELETE : 0);
  if (void* handle = dlopen(name.c_str(), flags)) return SharedLibrary(handle);
  const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc.
  if (void* handle = OpenFromSearchPath(name, flags)) return SharedLibrary(handle);
  return Fail(Reason::kDriverNotFound,
              "Could not load the NVIDIA driver ({}). Install it, or in a container use the NVIDIA "
              "runtime with the compute and utility capabilities.",
              cause);
}

SharedLibrary::SharedLibrary(void* handle)
    : handle_(handle), close_([handle] { dlclose(handle); }) {}

void* SharedLibrary::FindAddress(const char* symbol) const { return dlsym(handle_, symbol); }

std::unexpected<Error> FailWithMissingSymbol(std::string_view attempt, std::string_view symbol) {
  return Fail(Reason::kDriverSymbolMissing,
              "Could not {}: the NVIDIA driver has no {}. Upgrade the driver.", attempt, symbol);
}

}  // namespace gpukeeper
