// Prints the driver's answers to the questions in driver_answers.txt. It calls CUDA directly, so
// that it can judge both the simulator and gpukeeper.

#include <cuda.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <format>
#include <print>
#include <source_location>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;
// A device that no node has.
constexpr int kNoDevice = 99;
// Of the managed allocation.
constexpr size_t kSize = 8 * kMiB;

std::string Text(CUresult code) {
  const char* name = "unknown";
  cuGetErrorName(code, &name);
  return name;
}

void Say(std::string_view question, const auto& answer) {
  std::println("{} = {}", question, answer);
}
void Say(std::string_view question, CUresult answer) { Say(question, Text(answer)); }

void Do(CUresult code, std::source_location where = std::source_location::current()) {
  if (code != CUDA_SUCCESS)
    throw std::runtime_error(std::format("line {}: {}", where.line(), Text(code)));
}

int Attribute(CUdevice_attribute attribute) {
  int value = 0;
  Do(cuDeviceGetAttribute(&value, attribute, 0));
  return value;
}

int64_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  Do(cuMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

CUmemoryPool DefaultPool() {
  CUmemoryPool pool = nullptr;
  Do(cuDeviceGetDefaultMemPool(&pool, 0));
  return pool;
}

// Signed, so that "never release" reads -1.
int64_t Get(CUmemoryPool pool, CUmemPool_attribute attribute) {
  int64_t value = 0;
  Do(cuMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

CUresult Set(CUmemoryPool pool, CUmemPool_attribute attribute, uint64_t value) {
  return cuMemPoolSetAttribute(pool, attribute, &value);
}

int64_t Reserved(CUmemoryPool pool) { return Get(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT); }
int64_t Used(CUmemoryPool pool) { return Get(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT); }

CUdeviceptr Allocate(uint64_t bytes) {
  CUdeviceptr address = 0;
  Do(cuMemAllocAsync(&address, bytes, nullptr));
  return address;
}

void FreeAndSynchronize(CUdeviceptr address) {
  Do(cuMemFreeAsync(address, nullptr));
  Do(cuStreamSynchronize(nullptr));
}

void AskStart() {
  Say("init", cuInit(0));
  CUdevice device = 0;
  Say("device.get(99)", cuDeviceGet(&device, kNoDevice));
  std::array<char, 256> name{};
  Do(cuDeviceGetName(name.data(), name.size(), 0));
  Say("device.name", name.data());
  Say("device.pageable_memory_access", Attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS));
  Say("device.max_persisting_l2", Attribute(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE));

  size_t value = 0;
  size_t total = 0;
  CUmemoryPool pool = nullptr;
  Say("no_context.mem_get_info", cuMemGetInfo(&value, &total));
  Say("no_context.get_limit", cuCtxGetLimit(&value, CU_LIMIT_STACK_SIZE));
  Say("no_context.default_pool", cuDeviceGetDefaultMemPool(&pool, 0));
  Say("no_context.pool_trim", cuMemPoolTrimTo(pool, 0));

  CUcontext context = nullptr;
  Say("primary.retain", cuDevicePrimaryCtxRetain(&context, 0));
  Do(cuCtxSetCurrent(context));
  Do(cuMemGetInfo(&value, &total));
  Say("context.cost", total - value);
  unsigned api_version = 0;
  Do(cuCtxGetApiVersion(context, &api_version));
  Say("context.api_version", api_version);
  int version = 0;
  Do(cuDriverGetVersion(&version));
  Say("driver.version", version);
}

void AskLimit(std::string_view name, CUlimit limit, const std::vector<size_t>& values) {
  const auto read = [&](CUresult before) {
    size_t value = 0;
    const CUresult code = before == CUDA_SUCCESS ? cuCtxGetLimit(&value, limit) : before;
    return code == CUDA_SUCCESS ? std::to_string(value) : Text(code);
  };
  Say(std::format("limit.{}.default", name), read(CUDA_SUCCESS));
  for (const size_t value : values) {
    Say(std::format("limit.{}.set({})", name, value), read(cuCtxSetLimit(limit, value)));
  }
}

void AskLimits() {
  const int64_t free = FreeBytes();
  Do(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
  Say("context.cost.stack_KiB", free - FreeBytes());
  Do(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1024));

  AskLimit("stack_size", CU_LIMIT_STACK_SIZE, {4097, kMiB, 0});
  AskLimit("printf_fifo_size", CU_LIMIT_PRINTF_FIFO_SIZE, {2 * kMiB + 1, 1, 0});
  AskLimit("malloc_heap_size", CU_LIMIT_MALLOC_HEAP_SIZE, {16 * kMiB + 1, 1, 0});
  AskLimit("dev_runtime_sync_depth", CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH, {4, 25, 0});
  AskLimit("dev_runtime_pending_launch_count", CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
           {4096, 1, 0});
  AskLimit("max_l2_fetch_granularity", CU_LIMIT_MAX_L2_FETCH_GRANULARITY, {32, 100, 129});
  AskLimit("persisting_l2_cache_size", CU_LIMIT_PERSISTING_L2_CACHE_SIZE, {kMiB + 1, kGiB, 0});
  size_t value = 0;
  Say("limit.unknown(99)", cuCtxGetLimit(&value, static_cast<CUlimit>(99)));
}

void AskDefaultPool() {
  CUmemoryPool pool = DefaultPool();
  int attribute = CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
  for (const char* name : {"reuse_follow_event_dependencies", "reuse_allow_opportunistic",
                           "reuse_allow_internal_dependencies", "release_threshold",
                           "reserved_current", "reserved_high", "used_current", "used_high"}) {
    Say(std::format("pool.default.{}", name),
        Get(pool, static_cast<CUmemPool_attribute>(attribute++)));
  }
  CUdeviceptr address = Allocate(1);
  Say("pool.alloc(1B).reserved_current", Reserved(pool));
  Say("pool.alloc(1B).used_current", Used(pool));
  FreeAndSynchronize(address);
  Say("pool.free_sync(threshold 0).reserved_current", Reserved(pool));

  Do(Set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 512 * kMiB));
  address = Allocate(2 * kGiB);
  Say("pool.alloc(2GiB).reserved_current", Reserved(pool));
  Do(cuMemFreeAsync(address, nullptr));
  Say("pool.free_no_sync(threshold 512MiB).reserved_current", Reserved(pool));
  Do(cuMemPoolTrimTo(pool, 0));
  Say("pool.free_no_sync.trim(0).reserved_current", Reserved(pool));
  Do(cuStreamSynchronize(nullptr));
  Say("pool.free_sync(threshold 512MiB).reserved_current", Reserved(pool));
  Say("pool.free_sync(threshold 512MiB).reserved_high",
      Get(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH));
  Do(cuMemPoolTrimTo(pool, 100 * kMiB));
  Say("pool.trim(100MiB).reserved_current", Reserved(pool));
  Do(cuMemPoolTrimTo(pool, 0));
  Say("pool.trim(0).reserved_current", Reserved(pool));

  const auto lower_threshold_over_cache = [&](uint64_t threshold) {
    Do(Set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX));
    FreeAndSynchronize(Allocate(kGiB));
    Do(Set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold));
  };
  lower_threshold_over_cache(100 * kMiB);
  Do(cuStreamSynchronize(nullptr));
  Say("pool.free_sync(threshold 100MiB).reserved_current", Reserved(pool));
  lower_threshold_over_cache(0);
  Say("pool.threshold_lowered_no_sync.reserved_current", Reserved(pool));
  Do(cuStreamSynchronize(nullptr));
  Say("pool.threshold_lowered_stream_sync.reserved_current", Reserved(pool));
  lower_threshold_over_cache(0);
  Do(cuCtxSynchronize());
  Say("pool.threshold_lowered_context_sync.reserved_current", Reserved(pool));

  Say("pool.set_reserved_high(5)", Set(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 5));
  Say("pool.set_reserved_high(0)", Set(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0));
  Say("pool.set_used_current", Set(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0));
  Say("pool.destroy_default", cuMemPoolDestroy(pool));
  int file = -1;
  Say("pool.export_default",
      cuMemPoolExportToShareableHandle(&file, pool, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  Say("pool.alloc(1TiB)", cuMemAllocAsync(&address, 1024 * kGiB, nullptr));
  Say("pool.after_failed_alloc.reserved_current", Reserved(pool));
}

void AskCreatedPool(std::string_view name, CUmemAllocationHandleType handle_type) {
  const auto say = [&](std::string_view question, const auto& answer) {
    Say(std::format("pool.{}.{}", name, question), answer);
  };
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .handleTypes = handle_type,
                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE},
                            .maxSize = 256 * kMiB};
  CUmemoryPool pool = nullptr;
  say("create(max 256MiB)", cuMemPoolCreate(&pool, &properties));
  if (handle_type != CU_MEM_HANDLE_TYPE_NONE) {
    int file = -1;
    say("export", cuMemPoolExportToShareableHandle(&file, pool, handle_type, 0));
    close(file);
  }
  CUdeviceptr address = 0;
  say("alloc(1GiB)", cuMemAllocFromPoolAsync(&address, kGiB, pool, nullptr));
  say("make_current", cuDeviceSetMemPool(0, pool));
  say("alloc_async(128MiB)", cuMemAllocAsync(&address, 128 * kMiB, nullptr));
  say("used_current", Used(pool));
  FreeAndSynchronize(address);
  Do(cuMemPoolTrimTo(pool, 0));
  say("trim(0).reserved_current", Reserved(pool));
  say("destroy_while_current", cuMemPoolDestroy(pool));
  Do(cuDeviceGetMemPool(&pool, 0));
  say("current_is_default_after_destroy", pool == DefaultPool() ? 1 : 0);
}

std::string AdviceOn(CUdeviceptr address, size_t bytes) {
  const auto read = [&](CUmem_range_attribute attribute, size_t count) {
    std::vector<int> values(count);
    Do(cuMemRangeGetAttribute(values.data(), count * sizeof(int), attribute, address, bytes));
    return values;
  };
  const std::vector<int> accessors = read(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 3);
  return std::format("read_mostly {}, preferred {}, accessed_by [{} {} {}], last_prefetch {}",
                     read(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1)[0],
                     read(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 1)[0], accessors[0],
                     accessors[1], accessors[2],
                     read(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 1)[0]);
}

void AskAdvice() {
  const CUmemLocation host{.type = CU_MEM_LOCATION_TYPE_HOST};
  const CUmemLocation gpu{.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUmemLocation missing = gpu;
  missing.id = kNoDevice;
  CUdeviceptr base = 0;
  const auto advise = [&](CUmem_advise advice, CUmemLocation location, size_t bytes = kSize) {
    return cuMemAdvise(base, bytes, advice, location);
  };
  const auto after = [&](std::string_view question, CUresult step) {
    Do(step);
    Do(cuStreamSynchronize(nullptr));
    Say(question, AdviceOn(base, kSize));
  };

  Say("managed.alloc(8MiB)", cuMemAllocManaged(&base, kSize, CU_MEM_ATTACH_GLOBAL));
  Say("advice.fresh", AdviceOn(base, kSize));
  Say("advice.set_read_mostly(no location)", advise(CU_MEM_ADVISE_SET_READ_MOSTLY, {}));
  Say("advice.set_read_mostly(host)", advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host));
  Say("advice.after_read_mostly", AdviceOn(base, kSize));
  after("advice.half_unset.whole", advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, host, kSize / 2));
  Say("advice.half_unset.second_half", AdviceOn(base + kSize / 2, kSize / 2));
  Do(advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, host));
  Do(advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host, 1));
  Say("advice.one_byte.first_4KiB", AdviceOn(base, 4096));
  Say("advice.one_byte.second_4KiB", AdviceOn(base + 4096, 4096));
  Do(advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, host));
  after("advice.preferred_device0", advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, gpu));
  after("advice.preferred_host", advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, host));
  after("advice.preferred_unset", advise(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, host));
  Do(advise(CU_MEM_ADVISE_SET_ACCESSED_BY, gpu));
  after("advice.accessed_by_both", advise(CU_MEM_ADVISE_SET_ACCESSED_BY, host));
  after("advice.accessed_by_host_unset", advise(CU_MEM_ADVISE_UNSET_ACCESSED_BY, host));
  Say("advice.device99", advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, missing));
  Say("advice.zero_bytes", advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host, 0));
  Say("advice.null", cuMemAdvise(0, kSize, CU_MEM_ADVISE_SET_READ_MOSTLY, host));
  Say("advice.past_end", advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host, kSize + 1));
  Say("prefetch.device0", cuMemPrefetchAsync(base, kSize, gpu, 0, nullptr));
  after("prefetch.after_device0", CUDA_SUCCESS);
  after("prefetch.after_host", cuMemPrefetchAsync(base, kSize, host, 0, nullptr));

  CUdeviceptr plain = 0;
  Do(cuMemAlloc(&plain, kSize));
  Say("advice.plain_allocation", cuMemAdvise(plain, kSize, CU_MEM_ADVISE_SET_READ_MOSTLY, host));
  Say("managed.free", cuMemFree(base));
  Say("advice.after_free", advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host));

  CUdeviceptr neighbour = 0;
  Do(cuMemAllocManaged(&base, 100, CU_MEM_ATTACH_GLOBAL));
  Do(cuMemAllocManaged(&neighbour, 100, CU_MEM_ATTACH_GLOBAL));
  Do(advise(CU_MEM_ADVISE_SET_READ_MOSTLY, host, 100));
  Say("advice.small_neighbour", AdviceOn(neighbour, 100));
}

void AskEnd() {
  CUmemoryPool pool = DefaultPool();
  Do(Set(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX));
  Allocate(256 * kMiB);
  Do(cuStreamSynchronize(nullptr));
  Say("primary.release_last", cuDevicePrimaryCtxRelease(0));
  Say("pool.after_context_end.release_threshold", Get(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD));
  Say("pool.after_context_end.reserved_current", Reserved(pool));
  Say("pool.after_context_end.used_current", Used(pool));
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): a step that fails should abort.
  AskStart();
  AskLimits();
  AskDefaultPool();
  AskCreatedPool("created", CU_MEM_HANDLE_TYPE_NONE);
  AskCreatedPool("exportable", CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  AskAdvice();
  AskEnd();
}
