#ifndef GPUKEEPER_CORE_CUDA_DEVICE_SPAN_H_
#define GPUKEEPER_CORE_CUDA_DEVICE_SPAN_H_

#include <cuda.h>

#include <cstddef>
#include <span>
#include <type_traits>

#include "core/base/error.h"

namespace gpukeeper::cuda {

// A typed address on the device, which the host cannot dereference by mistake.
template <typename T>
struct DevicePtr {
  CUdeviceptr address = 0;

  // NOLINTNEXTLINE(google-explicit-constructor): as T* converts to const T*.
  operator DevicePtr<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {address};
  }
};

// A borrowed run of `size` elements that the device can reach.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class DeviceSpan {
 public:
  DeviceSpan(DevicePtr<T> data, size_t size) : data_(data), size_(size) {}

  // Over memory that the caller allocated, such as with cudaMallocManaged.
  explicit DeviceSpan(std::span<T> memory)
      : DeviceSpan({reinterpret_cast<CUdeviceptr>(memory.data())}, memory.size()) {}

  DevicePtr<T> data() const { return data_; }
  CUdeviceptr address() const { return data_.address; }
  size_t size() const { return size_; }
  size_t size_bytes() const { return size_ * sizeof(T); }

  // The same memory as whole elements of another type.
  template <typename U>
  DeviceSpan<U> As() const {
    return {{address()}, size_bytes() / sizeof(U)};
  }

  Result<DeviceSpan> Subspan(size_t offset, size_t count) const {
    if (offset > size_ || count > size_ - offset) {
      return Fail(Reason::kOutOfRange,
                  "The range of {} at offset {} passes the end, which is at {}.", count, offset,
                  size_);
    }
    return DeviceSpan({address() + offset * sizeof(T)}, count);
  }

 private:
  DevicePtr<T> data_;
  size_t size_;
};

using DeviceBytes = DeviceSpan<std::byte>;

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_DEVICE_SPAN_H_
