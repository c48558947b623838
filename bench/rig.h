#ifndef GPUKEEPER_BENCH_RIG_H_
#define GPUKEEPER_BENCH_RIG_H_

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/child.h"
#include "bench/rpc.h"
#include "core/nvml/nvml.h"
#include "gpukeeper/v1/lease_service.pb.h"

namespace gpukeeper::bench {

struct Setting {
  std::filesystem::path package;
  // Where the daemons' folders are made.
  std::filesystem::path folder;
  const nvml::Nvml* nvml = nullptr;
  unsigned gpu = 0;
  std::string uuid;
  bool simulated = false;
  bool trust_pids = false;
  bool quick = false;
  int usual_processes = 0;

  // How often to repeat something.
  int Rounds(int usual) const { return quick ? std::max(1, usual / 50) : usual; }
};

// A workload with the agent. job_main.cc has its orders.
class Job {
 public:
  struct Span {
    Clock::time_point began;
    Clock::time_point ended;
  };
  explicit Job(std::unique_ptr<Child> child) : child_(std::move(child)) {}
  pid_t pid() const { return child_->pid(); }
  Result<Span> Do(std::string_view order) const;

 private:
  std::unique_ptr<Child> child_;
};

// A daemon of the benchmark's own, in a folder that goes with it.
class Rig {
 public:
  static Result<Rig> Start(const Setting& setting, const std::vector<std::string>& flags = {});

  pid_t pid() const { return daemon_->pid(); }
  const std::filesystem::path& folder() const { return folder_; }
  const std::string& device() const { return device_; }
  std::string socket_address() const { return "unix://" + (folder_ / "api.sock").native(); }
  const std::string& tcp_address() const { return tcp_address_; }
  const Rpc& admin() const { return admin_; }

  // Its first order waits for its context.
  Result<Job> StartJob(const std::string& lease_token = "") const;
  Result<Job> StartJobWithoutAgent() const;
  // A reply without a reading is a failure.
  Result<uint64_t> ReadUsedBytes(const Rpc& rpc) const;
  Result<v1::Lease> CreateLease(uint64_t bytes) const;
  // A lease of all but that much of what is available.
  Result<v1::Lease> LeaveAvailable(uint64_t bytes) const;
  Result<> DeleteLease(const v1::Lease& lease) const;

 private:
  Rig(const Setting& setting, std::filesystem::path folder);
  Result<> StartDaemon(const std::vector<std::string>& flags);

  const Setting* setting_;
  std::filesystem::path folder_;
  Cleanup remove_folder_;
  std::unique_ptr<Child> daemon_;
  std::string device_;
  std::string tcp_address_;
  Rpc admin_;
};

// Fails once the benchmark has been told to stop, so that it ends what it has started.
Result<> CheckNotInterrupted();
void Interrupt(int signal);

// Fails if the condition does not hold within a minute.
Result<> WaitUntil(std::string_view what, const std::function<Result<bool>()>& condition);

}  // namespace gpukeeper::bench

#endif  // GPUKEEPER_BENCH_RIG_H_
