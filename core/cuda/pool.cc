#include "core/cuda/pool.h"

namespace gpukeeper::cuda {

Result<> PoolRef::MakeCurrent() const {
  return driver_->Call("make the pool current", &Api::DeviceSetMemPool, device_, handle_);
}

Result<uint64_t> PoolRef::Get(PoolSetting setting) const {
  const PoolSettingSpec& spec = SpecOf(setting);
  int flag = 0;
  uint64_t bytes = 0;
  void* value = spec.is_flag ? static_cast<void*>(&flag) : &bytes;
  GK_TRY(driver_->Call(std::format("read {}", spec.name), &Api::MemPoolGetAttribute, handle_,
                       spec.driver_id, value));
  return spec.is_flag ? static_cast<uint64_t>(flag) : bytes;
}

Result<> PoolRef::Set(PoolSetting setting, uint64_t value) const {
  const PoolSettingSpec& spec = SpecOf(setting);
  int flag = value != 0 ? 1 : 0;
  return driver_->Call(std::format("set {} to {}", spec.name, value), &Api::MemPoolSetAttribute,
                       handle_, spec.driver_id, spec.is_flag ? static_cast<void*>(&flag) : &value);
}

Result<PoolSettings> PoolRef::GetSettings() const {
  PoolSettings settings;
  for (const PoolSettingSpec& spec : kPoolSettingSpecs) {
    GK_ASSIGN(settings[spec.key], Get(spec.key));
  }
  return settings;
}

Result<PoolUsage> PoolRef::Usage() const {
  PoolUsage usage;
  GK_ASSIGN(usage.reserved_bytes, ReadCounter(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
  GK_ASSIGN(usage.reserved_peak_bytes, ReadCounter(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH));
  GK_ASSIGN(usage.used_bytes, ReadCounter(CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
  GK_ASSIGN(usage.used_peak_bytes, ReadCounter(CU_MEMPOOL_ATTR_USED_MEM_HIGH));
  return usage;
}

Result<> PoolRef::ResetPeaks() const {
  for (const auto peak : {CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, CU_MEMPOOL_ATTR_USED_MEM_HIGH}) {
    uint64_t zero = 0;
    GK_TRY(
        driver_->Call("reset the pool's peaks", &Api::MemPoolSetAttribute, handle_, peak, &zero));
  }
  return {};
}

Result<uint64_t> PoolRef::Trim(uint64_t keep_bytes) const {
  GK_ASSIGN(const uint64_t before, ReadCounter(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
  if (keep_bytes >= before) return 0;
  GK_TRY(driver_->Call("trim the pool", &Api::MemPoolTrimTo, handle_, keep_bytes));
  GK_ASSIGN(const uint64_t after, ReadCounter(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
  return SaturatingSubtract(before, after);
}

Result<uint64_t> PoolRef::ReadCounter(CUmemPool_attribute attribute) const {
  uint64_t bytes = 0;
  GK_TRY(driver_->Call("read the pool's usage", &Api::MemPoolGetAttribute, handle_, attribute,
                       &bytes));
  return bytes;
}

Result<PoolRef> DefaultPool(const Device& device) {
  CUmemoryPool pool = nullptr;
  GK_TRY(device.driver().Call("find the default pool", &Api::DeviceGetDefaultMemPool, &pool,
                              device.handle()));
  return PoolRef(device.driver(), pool, device.handle());
}

Result<PoolRef> CurrentPool(const Device& device) {
  CUmemoryPool pool = nullptr;
  GK_TRY(device.driver().Call("find the current pool", &Api::DeviceGetMemPool, &pool,
                              device.handle()));
  return PoolRef(device.driver(), pool, device.handle());
}

Result<Pool> CreatePool(const Device& device, uint64_t max_size_bytes) {
  const Driver& driver = device.driver();
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device.ordinal();
  properties.maxSize = max_size_bytes;
  const std::string attempt =
      max_size_bytes == 0 ? "create a pool"
                          : std::format("create a pool of up to {}", FormatBytes(max_size_bytes));
  CUmemoryPool pool = nullptr;
  GK_TRY(driver.Call(attempt, &Api::MemPoolCreate, &pool, &properties));
  return Pool({driver, pool, device.handle()},
              driver.CallLater("destroy a pool", &Api::MemPoolDestroy, pool));
}

Result<ContextRef> PrepareDevice(Device& device) {
  GK_ASSIGN(const PoolRef pool, DefaultPool(device));
  GK_ASSIGN(const ContextRef context, device.Primary());
  GK_TRY(ApplyAllOrNone(pool,
                        PoolSettings{{PoolSetting::kReuseFollowEventDependencies, 1},
                                     {PoolSetting::kReleaseThreshold, kPreparedReleaseThreshold}}));
  GK_TRY(pool.MakeCurrent());
  return context;
}

}  // namespace gpukeeper::cuda
