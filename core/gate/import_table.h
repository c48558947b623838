#ifndef GPUKEEPER_CORE_GATE_IMPORT_TABLE_H_
#define GPUKEEPER_CORE_GATE_IMPORT_TABLE_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace gpukeeper {

// The table through which one library calls others. Rebinding an entry changes only that library's
// own calls: the rest of the process, and every function that it exports, stay as they are.
class ImportTable {
 public:
  // Empty unless the library is loaded. It stays loaded from then on.
  static std::optional<ImportTable> Of(const char* path);
  static std::optional<ImportTable> OfDriver() { return Of("libcuda.so.1"); }

  // False if the library does not import `name`, or its entry cannot be written. Other threads may
  // be calling it meanwhile.
  bool Rebind(std::string_view name, void* function) const;
  // The function that the library would call now. Null if it does not import `name`.
  void* Target(const char* name) const;

  // Whether the address is in the library's own code or data.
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

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_IMPORT_TABLE_H_
