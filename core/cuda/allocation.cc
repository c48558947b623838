#include "core/cuda/allocation.h"

#include <array>

#include "core/base/bytes.h"
#include "core/base/text_file.h"

namespace gpukeeper::cuda {
namespace {

// The driver packs managed allocations of up to this size into one mapping, in these steps.
constexpr uint64_t kLargestPacked = kMiB;
constexpr uint64_t kPackedMappingBytes = 2 * kMiB;
constexpr uint64_t kPackingStep = 512;

Result<> ListMapping(const Driver& driver, CUdeviceptr start, CUdeviceptr end,
                     std::vector<Allocation>& out) {
  for (CUdeviceptr address = start; address < end;) {
    GK_ASSIGN(const std::optional<Allocation> found, FindAllocation(driver, address));
    if (found && found->managed && found->bytes.address() == address) out.push_back(*found);
    if (found ? found->bytes.size() > kLargestPacked : end - start > kPackedMappingBytes) break;
    const CUdeviceptr last = found ? found->bytes.address() + found->bytes.size() - 1 : address;
    address = std::max(last, address) / kPackingStep * kPackingStep + kPackingStep;
  }
  return {};
}

}  // namespace

Result<std::optional<Allocation>> FindAllocation(const Driver& driver, CUdeviceptr address) {
  CUdeviceptr start = 0;
  size_t size = 0;
  uint64_t id = 0;
  int ordinal = 0;
  unsigned managed = 0;
  std::array attributes = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                           CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, attributes.size()> values = {&start, &size, &id, &ordinal, &managed};
  GK_TRY(driver.Call("look up an address", &Api::PointerGetAttributes, unsigned{attributes.size()},
                     attributes.data(), values.data(), address));
  if (size == 0) return std::nullopt;
  return Allocation{{{start}, size}, id, ordinal, managed != 0};
}

Result<std::vector<Allocation>> ListManagedAllocations(const Driver& driver) {
  GK_ASSIGN(const std::string maps, ReadTextFile("/proc/self/maps"));
  std::vector<Allocation> allocations;
  for (const std::string_view line : SplitText(maps, "\n")) {
    if (!line.contains("/dev/nvidia-uvm")) continue;
    const std::vector<std::string_view> words = SplitText(line, "- ");
    GK_TRY(ListMapping(driver, ParseNumber(words[0], 16).value_or(0),
                       ParseNumber(words[1], 16).value_or(0), allocations));
  }
  return allocations;
}

}  // namespace gpukeeper::cuda
