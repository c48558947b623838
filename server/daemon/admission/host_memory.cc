#include "server/daemon/admission/host_memory.h"

#include <fstream>
#include <string>

#include "core/base/bytes.h"

namespace gpukeeper {

Result<> CheckHostHasRoom(uint64_t bytes, const std::filesystem::path& meminfo) {
  std::ifstream file(meminfo);
  std::string word;
  while (file >> word && word != "MemAvailable:") {
  }
  uint64_t available_kib = 0;
  if (!(file >> available_kib)) {
    return Fail(Reason::kInternal, "Could not read MemAvailable from {}.", meminfo.string());
  }
  if (bytes <= available_kib * kKiB / 2) return {};
  return Fail(Reason::kOutOfMemory,
              "Prefetches of {} would take over half of the host's available memory, {}. Move a "
              "smaller range.",
              FormatBytes(bytes), FormatBytes(available_kib * kKiB));
}

}  // namespace gpukeeper
