#include <numeric>
#include <vector>

#include "core/cuda/advice.h"
#include "core/cuda/buffer.h"
#include "core/cuda/capture_counter.h"
#include "core/cuda/kernel.h"
#include "tests/contract/core_fixture.h"

namespace gpukeeper::cuda {
namespace {

// out[i] = in[i] * factor + i, for i below count.
constexpr const char* kScalePtx = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry scale(.param .u64 out, .param .u64 in, .param .u32 factor, .param .u32 count) {
  .reg .pred %p;
  .reg .b32 %r<7>;
  .reg .b64 %rd<4>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.s32 %r3, %r0, %r1, %r2;
  ld.param.u32 %r4, [count];
  setp.ge.u32 %p, %r3, %r4;
  @%p bra DONE;
  mul.wide.u32 %rd0, %r3, 4;
  ld.param.u64 %rd1, [in];
  cvta.to.global.u64 %rd1, %rd1;
  add.s64 %rd1, %rd1, %rd0;
  ld.global.u32 %r5, [%rd1];
  ld.param.u32 %r6, [factor];
  mad.lo.s32 %r5, %r5, %r6, %r3;
  ld.param.u64 %rd2, [out];
  cvta.to.global.u64 %rd2, %rd2;
  add.s64 %rd2, %rd2, %rd0;
  st.global.u32 [%rd2], %r5;
DONE:
  ret;
})";

using Scale = Kernel<DevicePtr<int>, DevicePtr<const int>, int, unsigned>;

template <typename... Args>
concept ScaleTakes =
    requires(Scale kernel, StreamRef stream, Args... args) { kernel.Launch(stream, {}, args...); };
static_assert(ScaleTakes<DevicePtr<int>, DevicePtr<int>, int, unsigned>);
static_assert(!ScaleTakes<DevicePtr<const int>, DevicePtr<int>, int, unsigned>);
static_assert(!ScaleTakes<DevicePtr<float>, DevicePtr<int>, int, unsigned>);
static_assert(!ScaleTakes<int*, DevicePtr<int>, int, unsigned>);
static_assert(!ScaleTakes<DevicePtr<int>, DevicePtr<int>, float, unsigned>);
static_assert(!ScaleTakes<DevicePtr<int>, DevicePtr<int>, int>);

class MemoryTest : public CoreTest {
 protected:
  ContextRef context = Must(device.Primary());
  Stream stream = Must(CreateStream(context));
};

TEST_F(CoreTest, PrepareSetsUpTheDefaultPool) {
  const PoolRef pool = Must(DefaultPool(device));
  const Pool other = Must(CreatePool(device));
  Must(other.MakeCurrent());
  Must(pool.Set(PoolSetting::kReuseFollowEventDependencies, 0));
  ASSERT_FALSE(Must(IsPrimaryContextActive(device)));

  Must(PrepareDevice(device));
  EXPECT_TRUE(Must(IsPrimaryContextActive(device)));
  EXPECT_EQ(Must(CurrentPool(device)), pool);
  EXPECT_EQ(Must(pool.Get(PoolSetting::kReuseFollowEventDependencies)), 1);
  EXPECT_EQ(Must(pool.Get(PoolSetting::kReleaseThreshold)), 512 * kMiB);
}

TEST_F(MemoryTest, PoolCachesUntilTrimmedOrDestroyed) {
  const uint64_t before = FreeBytes();
  {
    const Pool pool = Must(CreatePool(device, 256 * kMiB));
    Must(pool.Set(PoolSetting::kReleaseThreshold, kNeverRelease));
    EXPECT_TRUE(FailsWith(AllocateFromPool(pool, stream, kGiB), Reason::kOutOfMemory));
    Must(AllocateFromPool(pool, stream, 128 * kMiB));
    Must(stream.Synchronize());
    EXPECT_EQ(FreeBytes(), before - 128 * kMiB);
    EXPECT_EQ(Must(pool.Trim(64 * kMiB)), 64 * kMiB);
  }
  EXPECT_EQ(FreeBytes(), before);
}

TEST_F(MemoryTest, KernelWorksOnEachKindOfBuffer) {
  constexpr unsigned kCount = 1000;
  constexpr size_t kBytes = kCount * sizeof(int);
  const Buffer plain = Must(AllocatePlain(context, kBytes));
  const Buffer pooled = Must(AllocateFromPool(Must(CurrentPool(device)), stream, kBytes));
  const Buffer managed = Must(AllocateManaged(context, kBytes));
  const Module module = Must(LoadModule(context, kScalePtx));
  const Scale scale =
      Must(module.GetKernel<DevicePtr<int>, DevicePtr<const int>, int, unsigned>("scale"));

  std::vector<int> values(kCount, 5);
  const LaunchShape shape{.blocks = {8}, .threads_per_block = {128}};
  Must(stream.CopyToDevice(plain.As<int>(), values));
  Must(scale.Launch(stream, shape, pooled.As<int>().data(), plain.As<int>().data(), -3, kCount));
  Must(scale.Launch(stream, shape, managed.As<int>().data(), pooled.As<int>().data(), 2, kCount));
  Must(stream.CopyToHost(values, managed.As<const int>()));
  Must(stream.Synchronize());
  for (int i = 0; std::cmp_less(i, kCount); ++i) ASSERT_EQ(values[i], 3 * i - 30);

  EXPECT_TRUE(FailsWith(scale.Launch(stream, {.threads_per_block = {1025}}, plain.As<int>().data(),
                                     plain.As<int>().data(), 1, kCount),
                        Reason::kInvalidArgument));
}

TEST_F(MemoryTest, AContextThatHasDoneItsWorkIsIdle) {
  Must(AllocateFromPool(Must(CurrentPool(device)), stream, kMiB));
  Must(context.Synchronize());

  if (driver->version() < 12050) GTEST_SKIP() << "this driver cannot mark a context's work";
  const WorkMarker marker = Must(WorkMarker::Record(context));
  Must(context.Synchronize());
  EXPECT_TRUE(Must(marker.IsReached()));
}

TEST_F(MemoryTest, CapturesAreCountedAndNotBroken) {
  const CaptureCounter counter = Must(CaptureCounter::Find(context));
  EXPECT_EQ(Must(counter.Read(context)), 0);
  Must(context.Call("begin", &Api::StreamBeginCapture, stream.handle(),
                    CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(Must(counter.Read(context)), 1);
  EXPECT_EQ(Must(Must(CaptureCounter::Find(context)).Read(context)), 1);
  CUgraph graph = nullptr;
  Must(context.Call("end", &Api::StreamEndCapture, stream.handle(), &graph));
  EXPECT_EQ(Must(counter.Read(context)), 0);
  Must(context.Call("destroy", &Api::GraphDestroy, graph));
}

TEST_F(MemoryTest, KernelLookupChecksNameAndParameters) {
  EXPECT_TRUE(FailsWith(LoadModule(context, "junk"), Reason::kInvalidArgument));
  const Module module = Must(LoadModule(context, kScalePtx));
  EXPECT_TRUE(FailsWith(module.GetKernel<>("other"), Reason::kNotFound, "'other'"));
  if (driver->version() < 12040) GTEST_SKIP() << "this driver cannot list a kernel's parameters";
  EXPECT_TRUE(FailsWith(module.GetKernel<DevicePtr<int>, int>("scale"), Reason::kInvalidArgument,
                        "[8, 8, 4, 4] bytes, not [8, 4]"));
}

TEST_F(MemoryTest, BadSizesAreRefused) {
  EXPECT_TRUE(
      FailsWith(AllocateFromPool(Must(DefaultPool(device)), stream, 0), Reason::kInvalidArgument));
  const Buffer buffer = Must(AllocatePlain(context, 4 * sizeof(double)));
  std::vector<double> five(5);
  EXPECT_TRUE(FailsWith(stream.CopyToDevice(buffer.As<double>(), five), Reason::kInvalidArgument));
  EXPECT_TRUE(FailsWith(stream.CopyToHost(five, buffer.As<double>()), Reason::kInvalidArgument));
  EXPECT_TRUE(FailsWith(buffer.Subspan(1, SIZE_MAX), Reason::kOutOfRange));
  EXPECT_TRUE(FailsWith(Advise(context, buffer, Advice::kSetReadMostly), Reason::kInvalidArgument,
                        "managed"));
}

TEST_F(MemoryTest, AdviceWorksOnTheCallersOwnRangeForEveryLocation) {
  CUdeviceptr address = 0;
  Must(context.Call("allocate", &Api::MemAllocManaged, &address, kMiB, CU_MEM_ATTACH_GLOBAL));
  const Cleanup free = context.CallLater("free", &Api::MemFree, address);
  const DeviceBytes range =
      DeviceSpan(std::span(reinterpret_cast<float*>(address), 4096)).As<std::byte>();

  for (const Location place :
       {Location::Host(), Location::OfDevice(0), Location::OfDevice(devices.count() - 1)}) {
    Must(Advise(context, range, Advice::kSetReadMostly));
    Must(Advise(context, range, Advice::kSetPreferredLocation, place));
    Must(Advise(context, range, Advice::kSetAccessedBy, place));
    Must(Prefetch(stream, range, place));
    Must(stream.Synchronize());
    EXPECT_EQ(Must(ReadAdvice(context, range)), (RangeAdvice{true, place, {place}, place}));
    Must(Advise(context, range, Advice::kUnsetReadMostly));
    Must(Advise(context, range, Advice::kUnsetPreferredLocation));
    Must(Advise(context, range, Advice::kUnsetAccessedBy, place));
    EXPECT_EQ(Must(ReadAdvice(context, range)), RangeAdvice{.last_prefetch_location = place});
  }
  EXPECT_TRUE(FailsWith(Advise(context, range, Advice::kSetAccessedBy), Reason::kInvalidArgument,
                        "needs a location"));
}

}  // namespace

}  // namespace gpukeeper::cuda
