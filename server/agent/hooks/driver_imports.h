#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_DRIVER_IMPORTS_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_DRIVER_IMPORTS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace gpukeeper::agent {

// The table through which libcuda.so.1 calls other libraries. Rebinding an entry changes only the
// driver's own calls: the rest of the process, and every CUDA function, stay as they are.
class DriverImports {
 public:
  // Empty unless the driver is loaded. It stays loaded from then on.
  static std::optional<DriverImports> Find();

  // False if the driver does not import `name`, or its entry cannot be written. Other threads may
  // be calling it meanwhile.
  bool Rebind(std::string_view name, void* function) const;
  // The function that the driver would call now. Null if it does not import `name`.
  void* Target(const char* name) const;

  // Whether the address is in the driver's own code or data.
  bool Contains(uintptr_t address) const { return address >= start_ && address < end_; }

 private:
  struct Entry {
    std::string_view name;
    void** slot;
    bool is_lazy;
  };

  uintptr_t start_ = 0;
  uintptr_t end_ = 0;
  // The pages that the loader made read-only once it had filled them in.
  uintptr_t read_only_start_ = 0;
  uintptr_t read_only_end_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_DRIVER_IMPORTS_H_
