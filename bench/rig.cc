#include "bench/rig.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/text_file.h"
#include "gpukeeper/v1/device_service.pb.h"

namespace gpukeeper::bench {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

Result<Job::Span> Job::Do(std::string_view order) const {
  GK_TRY(CheckNotInterrupted());
  GK_TRY(child_->WriteLine(order));
  GK_ASSIGN(const std::string line, child_->ReadLine());
  std::vector<Clock::time_point> times;
  for (const std::string_view word : SplitText(line, " \n")) {
    if (const auto ticks = ParseNumber<Clock::rep>(word))
      times.emplace_back(Clock::duration(*ticks));
  }
  if (times.size() != 2) return Fail(Reason::kInternal, "A job answered {}.", Quoted(line));
  return Span{times[0], times[1]};
}

Rig::Rig(const Setting& setting, std::filesystem::path folder)
    : setting_(&setting),
      folder_(std::move(folder)),
      remove_folder_([folder = folder_] {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
      }),
      device_("devices/" + setting.uuid),
      admin_(socket_address()) {}

Result<Rig> Rig::Start(const Setting& setting, const std::vector<std::string>& flags) {
  std::string folder = setting.folder / "gpukeeper-bench.XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return FailWithErrno("make a folder in " + setting.folder.native());
  Rig rig(setting, folder);
  GK_TRY(rig.StartDaemon(flags));
  // This waits for the driver.
  GK_TRY(rig.admin_.Call<v1::ListDevicesResponse>("DeviceService/ListDevices",
                                                  v1::ListDevicesRequest()));
  return rig;
}

Result<> Rig::StartDaemon(const std::vector<std::string>& flags) {
  const std::string log = folder_ / "log";
  std::vector<std::string> words = {
      setting_->package / "bin/gpukeeperd", "--listen=127.0.0.1:0",
      "--http_listen=127.0.0.1:0",          "--runtime_dir=" + folder_.native(),
      "--state_dir=" + folder_.native(),    std::format("--trust_pids={}", setting_->trust_pids)};
  words.append_range(flags);
  GK_ASSIGN(daemon_, Child::Start({.words = words,
                                   // The caller's are for the benchmark's own client.
                                   .variables = {"GRPC_EXPERIMENTS="},
                                   .log = log}));
  return WaitUntil("the daemon listens", [&]() -> Result<bool> {
    const bool ended = daemon_->HasEnded();
    const std::string text = ReadTextFile(log).value_or("");
    if (ended) return Fail(Reason::kInternal, "The daemon did not start. {}", text);
    if (!text.contains("for admins on")) return false;
    tcp_address_ =
        WordsAfter(std::string_view(text).substr(text.find("viewers on")), "viewers on")[0];
    return true;
  });
}

Result<Job> Rig::StartJob(const std::string& lease_token) const {
  return Child::Start(
             {.words = {setting_->package / "lib/gpukeeper/tests/bench-job"},
              .variables = {"CUDA_VISIBLE_DEVICES=" + setting_->uuid,
                            "CUDA_INJECTION64_PATH=" +
                                (setting_->package / "lib/libgpukeeper_agent.so").native(),
                            "GPUKEEPER_AGENT_SOCKET=" + (folder_ / "agent/agent.sock").native(),
                            "GPUKEEPER_ALLOW=reclaim,suspend", "GPUKEEPER_LEASE=" + lease_token}})
      .transform([](std::unique_ptr<Child> child) { return Job(std::move(child)); });
}

Result<Job> Rig::StartJobWithoutAgent() const {
  return Child::Start(
             {.words = {setting_->package / "lib/gpukeeper/tests/bench-job"},
              .variables = {"CUDA_VISIBLE_DEVICES=" + setting_->uuid, "CUDA_INJECTION64_PATH="}})
      .transform([](std::unique_ptr<Child> child) { return Job(std::move(child)); });
}

Result<uint64_t> Rig::ReadUsedBytes(const Rpc& rpc) const {
  GK_TRY(CheckNotInterrupted());
  v1::GetMemoryInfoRequest request;
  request.set_name(device_);
  GK_ASSIGN(const auto memory, rpc.Call<v1::MemoryInfo>("DeviceService/GetMemoryInfo", request));
  if (!memory.has_available_bytes())
    return Fail(Reason::kUnsupported, "The GPU gives no memory figures.");
  return memory.used_bytes();
}

Result<v1::Lease> Rig::CreateLease(uint64_t bytes) const {
  GK_TRY(CheckNotInterrupted());
  v1::CreateLeaseRequest request;
  request.mutable_lease()->set_device(device_);
  request.mutable_lease()->set_size_bytes(bytes);
  request.mutable_lease()->mutable_ttl()->set_seconds(3600);
  return admin_.Call<v1::Lease>("LeaseService/CreateLease", request);
}

Result<v1::Lease> Rig::LeaveAvailable(uint64_t bytes) const {
  v1::GetMemoryInfoRequest request;
  request.set_name(device_);
  GK_ASSIGN(const auto memory, admin_.Call<v1::MemoryInfo>("DeviceService/GetMemoryInfo", request));
  return CreateLease(SaturatingSubtract(memory.available_bytes(), bytes) + kMiB);
}

Result<> Rig::DeleteLease(const v1::Lease& lease) const {
  v1::DeleteLeaseRequest request;
  request.set_name(lease.name());
  GK_TRY(admin_.Call<v1::DeleteLeaseResponse>("LeaseService/DeleteLease", request));
  return {};
}

Result<> CheckNotInterrupted() {
  if (interrupted) return Fail(Reason::kShuttingDown, "Interrupted.");
  return {};
}

void Interrupt(int /*signal*/) { interrupted = true; }

Result<> WaitUntil(std::string_view what, const std::function<Result<bool>()>& condition) {
  const Clock::time_point deadline = Clock::now() + std::chrono::minutes(1);
  while (Clock::now() < deadline) {
    GK_TRY(CheckNotInterrupted());
    GK_ASSIGN(const bool holds, condition());
    if (holds) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return Fail(Reason::kDeadlineExceeded, "Gave up waiting until {}.", what);
}

}  // namespace gpukeeper::bench
