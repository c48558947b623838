// Slurm's TaskProlog. It runs as the job's user before each task, and what it prints sets the
// task's variables. If it fails, so does the task, but the node is not drained.

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "client/cli/agent_library.h"
#include "common/program/flags.h"
#include "common/slurm_title.h"
#include "common/text.h"
#include "common/units.h"
#include "integrations/slurm/job_lease.h"
#include "integrations/slurm/job_shards.h"

ABSL_FLAG(std::string, shard_size, "",
          "The GPU memory that one shard stands for, such as 1GiB. Required.");
ABSL_FLAG(std::string, server, "/run/gpukeeper/user.sock", "The daemon's socket for users.");
ABSL_FLAG(std::string, wait, "5m",
          "How long a task waits for its memory, or for a daemon that is down.");
ABSL_FLAG(std::string, scontrol, "/usr/bin/scontrol", "Slurm's program of that name.");

namespace gpukeeper::slurm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kTokenVariable = "GPUKEEPER_LEASE_SLURM";
// Whose token that is, as JOB@NODE. Steps inherit both, and so do the jobs that this one submits.
constexpr const char* kJobVariable = "GPUKEEPER_SLURM_JOB";

// Slurm passes it on only once this program has ended.
void Say(const std::string& text) {
  std::cout << "print gpukeeper: " << WithoutControls(absl::StrReplaceAll(text, {{"\n", " "}}))
            << '\n'
            << std::flush;
}

void Export(const char* name, const std::string& value) {
  std::cout << "export " << name << '=' << value << '\n';
}

absl::StatusOr<uint64_t> ReadShardSize() {
  const std::string text = absl::GetFlag(FLAGS_shard_size);
  if (text.empty())
    return absl::InvalidArgumentError("The TaskProlog lacks --shard_size, such as 1GiB.");
  const auto bytes = ParseJobSize(text);
  if (bytes && *bytes > 0) return *bytes;
  return absl::InvalidArgumentError(
      std::format("The TaskProlog's --shard_size: {}", bytes.error_or("it must be above 0")));
}

// 0 if it has no shards here.
absl::StatusOr<uint64_t> ReadLeaseSize(uint32_t job_id) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t shard_bytes, ReadShardSize());
  ABSL_ASSIGN_OR_RETURN(const uint64_t shards, ReadJobShards(absl::GetFlag(FLAGS_scontrol), job_id,
                                                             ReadVariable("SLURMD_NODENAME")));
  return shards > UINT64_MAX / shard_bytes ? UINT64_MAX : shards * shard_bytes;
}

// A task that has `inherited_token` needs no daemon: the job's own processes keep its lease.
absl::StatusOr<std::string> FindToken(const Job& job, const std::string& inherited_token) {
  const auto wait = ParseDuration(absl::GetFlag(FLAGS_wait));
  if (!wait) return absl::InvalidArgumentError("The TaskProlog's --wait: " + wait.error());
  ABSL_ASSIGN_OR_RETURN(const Client daemon,
                        Client::Connect({.address = absl::GetFlag(FLAGS_server)}));
  const Clock::time_point give_up = Clock::now() + *wait;
  for (bool is_first = true;; is_first = false) {
    absl::StatusOr<std::string> token = JoinLease(daemon, job, give_up, Say);
    const bool may_pass =
        absl::IsUnavailable(token.status()) || absl::IsDeadlineExceeded(token.status());
    if (may_pass && !inherited_token.empty()) return inherited_token;
    if (!may_pass || Clock::now() >= give_up) return token;
    if (is_first)
      Say(std::format("The task had to wait for the daemon. {}", token.status().message()));
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
}

absl::Status ExportAgent() {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path agent, cli::AgentToInject());
  Export(cli::kInjectionVariable, agent);
  Export("GPUKEEPER_AGENT_SOCKET", AgentSocketBeside(absl::GetFlag(FLAGS_server)));
  // So that CUDA takes the number in CUDA_VISIBLE_DEVICES for the GPU that Slurm means.
  Export("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  return absl::OkStatus();
}

absl::Status PrepareTask() {
  // In a heterogeneous job, SLURM_JOB_ID is that of its first part. The task still has its
  // slurmstepd's title, with the id of its own part.
  std::string title;
  std::getline(std::ifstream(std::format("/proc/{}/cmdline", ReadVariable("SLURM_TASK_PID"))),
               title);
  uint32_t job_id = SlurmJobInTitle(title);
  if (job_id == 0 && !absl::SimpleAtoi(ReadVariable("SLURM_JOB_ID"), &job_id))
    return absl::InvalidArgumentError(
        "SLURM_JOB_ID is not set. This program is for Slurm's TaskProlog.");
  const std::string job = std::format("{}@{}", job_id, ReadVariable("SLURMD_NODENAME"));
  const bool is_inherited = ReadVariable(kJobVariable) == job;
  if (!is_inherited && !ReadVariable(kJobVariable).empty())
    std::cout << "unset " << kJobVariable << "\nunset " << kTokenVariable << '\n';
  if (const std::string shards = ReadVariable("SLURM_SHARDS_ON_NODE");
      shards.empty() || shards == "0")
    return absl::OkStatus();
  // The later steps of a job spare slurmctld the question.
  uint64_t size = 0;
  if (!is_inherited) {
    ABSL_ASSIGN_OR_RETURN(size, ReadLeaseSize(job_id));
    if (size == 0) return absl::OkStatus();
  }
  const auto read_size = [&]() -> absl::StatusOr<uint64_t> {
    if (size > 0) return size;
    return ReadLeaseSize(job_id);
  };
  ABSL_RETURN_IF_ERROR(ExportAgent());
  ABSL_ASSIGN_OR_RETURN(
      const std::string token,
      FindToken({job_id, read_size}, is_inherited ? ReadVariable(kTokenVariable) : ""));
  Export(kTokenVariable, token);
  Export(kJobVariable, job);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpukeeper::slurm

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  gpukeeper::DescribeProgram(
      "gpukeeper-slurm", "Slurm's TaskProlog: gives a job with shards a lease on their GPU memory.",
      "integrations/");
  const bool has_arguments = !gpukeeper::ParseFlags(argc, argv).empty();
  // gRPC's own log would repeat each error in other words.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  const absl::Status status = has_arguments
                                  ? absl::InvalidArgumentError("The TaskProlog takes only flags.")
                                  : gpukeeper::slurm::PrepareTask();
  if (!status.ok())
    gpukeeper::slurm::Say(std::format("The task cannot have its GPU memory. {}", status.message()));
  std::cout.flush();
  // gRPC's threads may still be winding down, and must not meet the exit handlers.
  std::_Exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}
