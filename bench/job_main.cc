// The benchmark's workload. It obeys a word on each line of its input, and answers with the times
// at which it began and ended.

#include <chrono>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/cuda/advice.h"
#include "core/cuda/buffer.h"
#include "core/cuda/hold.h"
#include "core/cuda/kernel.h"

namespace gpukeeper::bench {
namespace {

using Clock = std::chrono::steady_clock;

// With 256 threads each, they cover 64 MiB.
constexpr unsigned kStepBlocks = 65536;

// words[i] = i
constexpr const char* kPtx = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry count(.param .u64 words) {
  .reg .b32 %r<4>;
  .reg .b64 %rd<2>;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.s32 %r3, %r0, %r1, %r2;
  mul.wide.u32 %rd0, %r3, 4;
  ld.param.u64 %rd1, [words];
  cvta.to.global.u64 %rd1, %rd1;
  add.s64 %rd1, %rd1, %rd0;
  st.global.u32 [%rd1], %r3;
  ret;
})";

cuda::DeviceSpan<uint64_t> FirstWord(const cuda::Buffer& buffer) { return {{buffer.address()}, 1}; }

struct Job {
  const cuda::Device* device;
  cuda::ContextRef context;
  cuda::PoolRef pool;
  cuda::Stream stream;
  std::vector<cuda::Buffer> kept;
  std::optional<cuda::Hold> hold;
  std::optional<cuda::Module> module;
  uint64_t stamp = 0;

  Result<> Obey(std::string_view order) {
    if (order == "allocate") return Keep(cuda::AllocatePlain(context, 4 * kMiB));
    if (order == "grow") return Keep(cuda::AllocatePlain(context, kGiB));
    if (order == "cycle")
      return Repeat(100, [this] { return cuda::AllocatePlain(context, 64 * kMiB); });
    if (order == "step" && !kept.empty()) return Step(kStepBlocks);
    if (order == "small step" && !kept.empty()) return Step(1);
    if (order == "poll") return Repeat(500, [this] { return CheckStamps(); });
    if (order == "stamp") return Stamp();
    if (order == "check") return CheckStamps();
    if (order == "manage") return Keep(cuda::AllocateManaged(context, 8 * kMiB));
    if (order == "cache") return Cache(64 * kMiB);
    if (order == "trim") return pool.Trim().transform([](uint64_t) {});
    if (order == "advise" && !kept.empty()) {
      return cuda::Advise(context, kept.back(), cuda::Advice::kSetPreferredLocation,
                          cuda::Location::Host());
    }
    if (order == "unadvise" && !kept.empty())
      return cuda::Advise(context, kept.back(), cuda::Advice::kUnsetPreferredLocation);
    if (order == "hold") {
      GK_ASSIGN(hold, cuda::HoldMemory(*device, 8 * kGiB));
      return {};
    }
    if (order == "rest") {
      hold.reset();
      return {};
    }
    return ObeyWithLoan(order);
  }

  Result<> ObeyWithLoan(std::string_view order) {
    constexpr uint64_t kLoanBytes = 8 * kGiB;
    if (order == "cache a loan") {
      GK_TRY(pool.Set(cuda::PoolSetting::kReleaseThreshold, kLoanBytes));
      return Cache(kLoanBytes);
    }
    if (order == "borrow") return Keep(cuda::AllocatePlain(context, kLoanBytes));
    if (order == "repay" && !kept.empty()) {
      kept.pop_back();
      return {};
    }
    if (order == "fail to borrow") {
      const Result<cuda::Buffer> buffer = cuda::AllocatePlain(context, kLoanBytes);
      if (!buffer && buffer.error().reason == Reason::kOutOfMemory) return {};
      return Fail(Reason::kWrongResult, "The allocation was not refused.");
    }
    return Fail(Reason::kInvalidArgument, "Cannot {}.", Quoted(order));
  }

  Result<> Cache(uint64_t bytes) const {
    GK_TRY(cuda::AllocateFromPool(pool, stream, bytes).transform([](const auto&) {}));
    return stream.Synchronize();
  }

  static Result<> Repeat(int times, const auto& work) {
    for (int i = 0; i < times; ++i) GK_TRY(work());
    return {};
  }

  // 200 kernels, each of which writes the start of the last buffer.
  Result<> Step(unsigned blocks) {
    if (!module) {
      GK_ASSIGN(module, cuda::LoadModule(context, kPtx));
    }
    GK_ASSIGN(const auto count, module->GetKernel<cuda::DevicePtr<uint32_t>>("count"));
    GK_TRY(Repeat(200, [&] {
      return count.Launch(stream, {{blocks}, {256}}, kept.back().As<uint32_t>().data());
    }));
    return stream.Synchronize();
  }

  // Writes a new number at the start of each buffer.
  Result<> Stamp() {
    ++stamp;
    for (const cuda::Buffer& buffer : kept)
      GK_TRY(stream.CopyToDevice(FirstWord(buffer), std::span(&stamp, 1)));
    return stream.Synchronize();
  }

  Result<> CheckStamps() const {
    for (const cuda::Buffer& buffer : kept) {
      uint64_t found = 0;
      GK_TRY(stream.CopyToHost(std::span(&found, 1), FirstWord(buffer)));
      GK_TRY(stream.Synchronize());
      if (found != stamp) return Fail(Reason::kWrongResult, "A buffer's data has changed.");
    }
    return {};
  }

  Result<> Keep(Result<cuda::Buffer> buffer) {
    GK_ASSIGN(cuda::Buffer owned, std::move(buffer));
    kept.push_back(std::move(owned));
    return {};
  }
};

Result<> Run() {
  GK_ASSIGN(const auto driver, cuda::Driver::Load());
  GK_ASSIGN(const cuda::Devices devices, cuda::Devices::Open(*driver));
  GK_ASSIGN(cuda::Device * device, devices.Get(0));
  GK_ASSIGN(const cuda::ContextRef context, cuda::PrepareDevice(*device));
  GK_ASSIGN(const cuda::PoolRef pool, cuda::DefaultPool(*device));
  GK_ASSIGN(cuda::Stream stream, cuda::CreateStream(context));
  Job job{device, context, pool, std::move(stream)};
  for (std::string order; std::getline(std::cin, order);) {
    const Clock::time_point began = Clock::now();
    GK_TRY(job.Obey(order));
    const Clock::time_point ended = Clock::now();
    std::cout << began.time_since_epoch().count() << ' ' << ended.time_since_epoch().count() << '\n'
              << std::flush;
  }
  return {};
}

}  // namespace

}  // namespace gpukeeper::bench

int main() {  // NOLINT(bugprone-exception-escape)
  const gpukeeper::Result<> done = gpukeeper::bench::Run();
  if (!done) std::cerr << "bench-job: " << done.error().message << '\n';
  return done ? 0 : 1;
}
