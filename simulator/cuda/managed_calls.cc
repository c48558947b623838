#include <algorithm>
#include <optional>
#include <span>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

Block* FindManaged(Process& process, CUdeviceptr address, size_t bytes) {
  const Allocation* allocation = process.FindAllocation(address, bytes);
  return allocation && allocation->managed ? allocation->block.get() : nullptr;
}

bool IsHost(const CUmemLocation& location) {
  return location.type >= CU_MEM_LOCATION_TYPE_HOST &&
         location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
}

// An ordinal or CU_DEVICE_CPU, if the location exists.
std::optional<int> Resolve(const Process& process, const CUmemLocation& location) {
  if (IsHost(location)) return CU_DEVICE_CPU;
  const bool exists = location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
                      std::cmp_less(location.id, process.devices.size());
  return exists ? std::optional(location.id) : std::nullopt;
}

size_t BitOf(int location) { return location == CU_DEVICE_CPU ? kMaxGpus : location; }

// What holds for all the pages.
PageState Common(auto pages) {
  PageState common = pages.front();
  for (const PageState& page : pages) {
    common.read_mostly &= page.read_mostly;
    common.accessed_by &= page.accessed_by;
    if (page.preferred != common.preferred) common.preferred = CU_DEVICE_INVALID;
    if (page.last_prefetch != common.last_prefetch) common.last_prefetch = CU_DEVICE_INVALID;
  }
  return common;
}

void ListAccessors(const PageState& state, std::span<int> out) {
  std::vector<int> accessors;
  for (int bit = 0; bit <= kMaxGpus; ++bit) {
    if (state.accessed_by[bit]) accessors.push_back(bit == kMaxGpus ? CU_DEVICE_CPU : bit);
  }
  accessors.resize(out.size(), CU_DEVICE_INVALID);
  std::ranges::copy(accessors, out.begin());
}

}  // namespace

extern "C" {

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t bytes, CUmem_advise advice,
                        CUmemLocation location) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithContext([&](Process& process, Context&) {
    Block* block = FindManaged(process, address, bytes);
    const std::optional<int> where = Resolve(process, location);
    // Advice that ignores its location still checks the location's type.
    const bool ignores_id = advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY ||
                            advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
    const bool located = where || (ignores_id && location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    if (block == nullptr || !located) return CUDA_ERROR_INVALID_VALUE;
    for (PageState& page : block->Pages(address, bytes)) {
      switch (advice) {
        case CU_MEM_ADVISE_SET_READ_MOSTLY:
          page.read_mostly = true;
          break;
        case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
          page.read_mostly = false;
          break;
        case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
          page.preferred = *where;
          break;
        case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
          page.preferred = CU_DEVICE_INVALID;
          break;
        case CU_MEM_ADVISE_SET_ACCESSED_BY:
          page.accessed_by.set(BitOf(*where));
          break;
        case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
          page.accessed_by.reset(BitOf(*where));
          break;
        default:
          return CUDA_ERROR_INVALID_VALUE;
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t bytes, CUmemLocation location,
                               unsigned flags, CUstream stream) {
  return WithStream(stream, [&](Process& process, Context&) {
    Block* block = FindManaged(process, address, bytes);
    const std::optional<int> where = Resolve(process, location);
    if (block == nullptr || !where || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    for (PageState& page : block->Pages(address, bytes)) page.last_prefetch = *where;
    for (const Device& device : process.devices) {
      // The hazard of oversubscribing, made certain.
      if (!block->ChargeOn(device.gpu).Resize(block->BytesPrefetchedTo(device.ordinal))) {
        process.node->fault(device.gpu) = GpuFault::kHang;
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRangeGetAttribute(void* data, size_t size, CUmem_range_attribute attribute,
                                CUdeviceptr address, size_t bytes) {
  return WithContext([&](Process& process, Context&) {
    Block* block = FindManaged(process, address, bytes);
    const std::span out(static_cast<int*>(data), size / sizeof(int));
    const bool sized =
        attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY ? !out.empty() : out.size() == 1;
    if (block == nullptr || data == nullptr || !sized || size % sizeof(int) != 0)
      return CUDA_ERROR_INVALID_VALUE;
    const PageState common = Common(block->Pages(address, bytes));
    switch (attribute) {
      case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
        return Answer(out.data(), common.read_mostly);
      case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
        return Answer(out.data(), common.preferred);
      case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
        return Answer(out.data(), common.last_prefetch);
      case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
        ListAccessors(common, out);
        return CUDA_SUCCESS;
      default:
        return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
