#include "client/cli/leased_run.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/child.h"
#include "client/cli/lease_text.h"
#include "client/cli/queue_wait.h"
#include "client/cli/visible_gpus.h"
#include "common/command_line.h"
#include "common/permissions.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Handles = std::vector<LeaseHandle>;

// How long the memory stays reserved after this program and its command have both been killed.
constexpr std::chrono::seconds kTtl{15};
constexpr std::chrono::milliseconds kRetryPause{500};
constexpr std::chrono::seconds kReleaseTimeout{5};
constexpr std::chrono::minutes kPreemptionTimeout{10};

void Say(const std::string& text) { std::cerr << "gpukeeper: " << Render(text, stderr) << '\n'; }

// With the start, so that from within a container it names no other process.
std::string NameOfProcess(pid_t pid) {
  constexpr size_t kStartAfterCommand = 20;
  std::string stat;
  std::getline(
      std::ifstream(pid == getpid() ? "/proc/self/stat" : std::format("/proc/{}/stat", pid)), stat,
      '\0');
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ');
  if (fields.size() <= kStartAfterCommand) return "";
  return std::format("processes/{}-{}", pid, fields[kStartAfterCommand]);
}

// Where the daemon cannot tell this process by its pid, the token alone finds the holder.
void NameSelfIfKnown(Invocation& cli, v1::BatchCreateLeasesRequest& request) {
  request.mutable_lease()->mutable_holder()->set_process(NameOfProcess(getpid()));
  v1::BatchCreateLeasesRequest trial;
  *trial.mutable_lease() = request.lease();
  trial.set_count(1);
  trial.set_validate_only(true);
  const absl::Status status = cli.client().BatchCreateLeases(trial).status();
  if (absl::IsNotFound(status) || ErrorReason(status) == "UNTRUSTED_PID")
    request.mutable_lease()->clear_holder();
}

bool WillAllowSuspend(Invocation& cli) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  if (const char* allow = std::getenv("GPUKEEPER_ALLOW"))
    return Permissions::Parse(allow).granted.contains(Permission::kSuspend);
  const absl::StatusOr<v1::Node> node = cli.client().GetNode({});
  return node.ok() && std::ranges::contains(node->default_allow(), "suspend");
}

// With --wait, a call outlasts a daemon that is away or busy.
template <typename Call>
std::invoke_result_t<Call> WhileUnavailable(Clock::time_point give_up, Call call) {
  for (bool is_first = true;; is_first = false) {
    auto result = call();
    if (!absl::IsUnavailable(result.status()) || Clock::now() >= give_up) return result;
    if (is_first) Say(std::format("Waiting. {}", result.status().message()));
    std::this_thread::sleep_for(kRetryPause);
  }
}

// Empty for all.
absl::StatusOr<std::vector<std::string>> VisibleGpus(Invocation& cli,
                                                     const std::vector<std::string>& named,
                                                     Clock::time_point give_up) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  ABSL_ASSIGN_OR_RETURN(const v1::ListDevicesResponse list,
                        WhileUnavailable(give_up, [&] { return cli.client().ListDevices({}); }));
  const std::vector devices(list.devices().begin(), list.devices().end());
  return ChooseVisibleGpus(devices,
                           devices.size() > 1 ? ReadReachableGpus() : std::vector<std::string>(),
                           named, visible);
}

// After the script or the module, if the command has one, and else after the program.
std::string NewBatchId(const std::vector<std::string>& command) {
  constexpr size_t kMaxStemLength = 24;
  std::string stem = ScriptOf(command);
  if (stem.empty()) stem = std::filesystem::path(command[0]).filename();
  if (stem.ends_with(".py") || stem.ends_with(".sh")) stem.erase(stem.rfind('.'));
  std::erase_if(stem, [](char c) { return !absl::ascii_isalnum(c) && c != '_' && c != '.'; });
  if (stem.empty() || !absl::ascii_isalnum(stem[0]) || stem == "pid") stem.insert(0, "run");
  return std::format("{}-{:06x}", stem.substr(0, kMaxStemLength),
                     absl::Uniform<uint32_t>(absl::BitGen()) >> 8);
}

// A job's own out-of-memory error says nothing of its lease.
void ExplainRefusals(Invocation& cli, const Handles& leases) {
  for (const LeaseHandle& handle : leases) {
    v1::RenewLeaseRequest request;
    request.set_name(handle.name());
    const auto renewed = cli.client().RenewLease(request, {.timeout = kReleaseTimeout});
    if (!renewed.ok() || renewed->lease().refused_allocations() == 0) continue;
    Say(std::format(
        "The limit of {} refused {} of the job's allocations. Raise --memory or --limit.",
        LimitOf(renewed->lease()), renewed->lease().refused_allocations()));
  }
}

// Repeats join the work, since suspending may outlast a call.
absl::StatusOr<Handles> CreateLeases(Invocation& cli, const v1::BatchCreateLeasesRequest& request,
                                     Clock::time_point give_up) {
  const bool may_suspend = !request.may_suspend().empty() || request.lease().priority() > 0 ||
                           request.holder_allows_suspend();
  const Clock::time_point give_up_suspending = Clock::now() + kPreemptionTimeout;
  while (true) {
    absl::StatusOr<Handles> leases =
        WhileUnavailable(give_up, [&] { return cli.client().CreateOwned(request); });
    if (!may_suspend || !absl::IsDeadlineExceeded(leases.status()) ||
        Clock::now() >= give_up_suspending)
      return leases;
  }
}

}  // namespace

absl::StatusOr<int> RunLeased(Invocation& cli, LeaseOptions lease_options,
                              std::vector<std::string> command) {
  const Clock::time_point give_up =
      Clock::now() + std::min<std::chrono::milliseconds>(lease_options.wait, std::chrono::years(1));
  ABSL_ASSIGN_OR_RETURN(lease_options.gpus, VisibleGpus(cli, lease_options.gpus, give_up));
  ABSL_ASSIGN_OR_RETURN(v1::BatchCreateLeasesRequest request, lease_options.ToRequest(cli));
  request.mutable_lease()->mutable_ttl()->set_seconds(kTtl.count());
  NameSelfIfKnown(cli, request);
  request.set_holder_allows_suspend(WillAllowSuspend(cli));
  request.set_batch_id(NewBatchId(command));
  ABSL_ASSIGN_OR_RETURN(Handles leases, CreateLeases(cli, request, give_up));
  std::vector<v1::Lease> created;
  for (const LeaseHandle& lease : leases) created.push_back(lease.resource());
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Lease> granted,
                        AwaitGrant(cli, std::move(created), lease_options.wait));

  std::vector<std::string> tokens;
  std::vector<std::string> uuids;
  for (const v1::Lease& lease : granted) {
    tokens.push_back(lease.token());
    uuids.push_back(IdOf(lease.device()));
    for (const v1::RoomStep& step : lease.room_steps())
      Say("Made room: " + StepInWords(step) + ".");
  }
  // The lease then lasts as long as the command does, even if this program is killed.
  const auto make_holder = [&](pid_t pid) {
    if (!request.lease().has_holder()) return;
    v1::UpdateLeaseRequest update;
    update.set_holder_process(NameOfProcess(pid));
    for (const LeaseHandle& lease : leases) {
      update.set_name(lease.name());
      std::ignore = cli.client().UpdateLease(update, {.timeout = kReleaseTimeout});
    }
  };
  // As from a shell's process substitution.
  const std::set<pid_t> inherited = LiveChildren();
  const int code = RunChild(std::move(command),
                            {{"GPUKEEPER_LEASE", absl::StrJoin(tokens, ",")},
                             {"CUDA_VISIBLE_DEVICES", absl::StrJoin(uuids, ",")}},
                            make_holder);

  if (code != 0) ExplainRefusals(cli, leases);
  if (!std::ranges::includes(inherited, LiveChildren())) {
    for (LeaseHandle& lease : leases) {
      Say(
          std::format("The command has left processes behind. Lease {} lasts while they use it, if "
                      "they call CUDA within {}s.",
                      IdOf(lease.name()), lease.resource().ttl().seconds()));
      lease.Disown();
    }
    return code;
  }
  for (LeaseHandle& lease : leases) {
    if (const absl::Status deleted = lease.Delete({.timeout = kReleaseTimeout}); !deleted.ok())
      Say(std::format("Lease {} is left to expire. {}", IdOf(lease.name()), deleted.message()));
    lease.Disown();
  }
  return code;
}

}  // namespace gpukeeper::cli
