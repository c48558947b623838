#ifndef GPUKEEPER_CORE_EXECUTOR_SUSPENSION_MARK_H_
#define GPUKEEPER_CORE_EXECUTOR_SUSPENSION_MARK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpukeeper {

// What it takes to resume a process. Its agent maps a memory file with this in its name, so that
// the facts last exactly as long as the process, whatever becomes of the daemon's journal. Every
// later release must read this form.
struct SuspensionMark {
  std::string gpu;
  // At least what the process had there.
  uint64_t bytes = 0;

  std::string FileName() const;
  // From the text of /proc/PID/maps.
  static std::optional<SuspensionMark> FindIn(std::string_view maps);

  bool operator==(const SuspensionMark&) const = default;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_SUSPENSION_MARK_H_
