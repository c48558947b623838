#ifndef GPUKEEPER_CORE_BASE_SHARED_LIBRARY_H_
#define GPUKEEPER_CORE_BASE_SHARED_LIBRARY_H_

#include <string>

#include "core/base/error.h"
#include "core/base/owned.h"

namespace gpukeeper {

// A driver library, loaded at run time and unloaded with this object.
class SharedLibrary {
 public:
  enum class Unload { kOnDestruction, kNever };

  // Fails with kDriverNotFound. May be tried again: a library installed since then is found.
  static Result<SharedLibrary> Open(const std::string& name, Unload unload);

  // Null if the library has no such symbol.
  template <typename Function>
  Function Find(const char* symbol) const {
    return reinterpret_cast<Function>(FindAddress(symbol));
  }

 private:
  explicit SharedLibrary(void* handle);
  void* FindAddress(const char* symbol) const;

  void* handle_;
  Cleanup close_;
};

// A driver function that the installed driver may lack.
template <typename Function>
struct EntryPoint {
  const char* name;
  Function function = nullptr;
};

std::unexpected<Error> FailWithMissingSymbol(std::string_view attempt, std::string_view symbol);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_SHARED_LIBRARY_H_
