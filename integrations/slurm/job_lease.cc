#include "integrations/slurm/job_lease.h"

#include <cstdlib>
#include <format>
#include <thread>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cli/visible_gpus.h"
#include "common/units.h"

namespace gpukeeper::slurm {
namespace {

// Short, since Slurm gives the shards to the next job at once. The daemon keeps a granted lease
// for as long as its job has a step.
constexpr std::chrono::seconds kTtl{2};
constexpr std::chrono::milliseconds kPollPeriod{100};
// More than one user's leases.
constexpr int kMaxIdsTried = 300;

absl::StatusOr<std::string> FindGivenGpu(const Client& daemon) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr || *visible == '\0')
    return absl::FailedPreconditionError(
        "Slurm has not set CUDA_VISIBLE_DEVICES. Check the GPUs' Flags in gres.conf.");
  ABSL_ASSIGN_OR_RETURN(const v1::ListDevicesResponse list, daemon.ListDevices({}));
  const std::vector devices(list.devices().begin(), list.devices().end());
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> gpus,
                        cli::ChooseVisibleGpus(devices, cli::ReadReachableGpus(), {}, visible));
  if (gpus.size() == 1) return gpus[0];
  return absl::FailedPreconditionError(
      "The job's shards are on several GPUs of one node. Ask for those of one.");
}

// A repeat of the request that has made a lease returns its token, but only to its owner.
absl::StatusOr<v1::Lease> CreateOrRepeat(const Client& daemon, const Job& job,
                                         const std::string& id) {
  v1::GetLeaseRequest lookup;
  lookup.set_name("leases/" + id);
  const absl::StatusOr<v1::Lease> existing = daemon.GetLease(lookup);
  if (!existing.ok() && !absl::IsNotFound(existing.status())) return existing.status();
  v1::CreateLeaseRequest request;
  request.set_lease_id(id);
  request.set_queue(true);
  request.set_reason(std::format("Slurm job {}", job.id));
  v1::Lease& lease = *request.mutable_lease();
  lease.set_slurm_job_id(job.id);
  lease.mutable_ttl()->set_seconds(kTtl.count());
  ABSL_ASSIGN_OR_RETURN(*lease.mutable_device(), FindGivenGpu(daemon));
  if (existing.ok()) {
    lease.set_size_bytes(existing->size_bytes());
    absl::StatusOr<v1::Lease> repeated = daemon.CreateLease(request);
    // It may have been resized since.
    if (!absl::IsAlreadyExists(repeated.status())) return repeated;
  }
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, job.read_size());
  lease.set_size_bytes(bytes);
  return daemon.CreateLease(request);
}

// Any user may have taken the usual id.
absl::StatusOr<v1::Lease> CreateUnderFreeId(const Client& daemon, const Job& job) {
  absl::StatusOr<v1::Lease> lease = CreateOrRepeat(daemon, job, std::format("slurm-{}", job.id));
  for (int suffix = 1; suffix < kMaxIdsTried && absl::IsAlreadyExists(lease.status()); ++suffix)
    lease = CreateOrRepeat(daemon, job, std::format("slurm-{}.{}", job.id, suffix));
  return lease;
}

}  // namespace

absl::StatusOr<std::string> JoinLease(const Client& daemon, const Job& job,
                                      std::chrono::steady_clock::time_point give_up,
                                      const std::function<void(const std::string&)>& say) {
  ABSL_ASSIGN_OR_RETURN(v1::Lease lease, CreateUnderFreeId(daemon, job));
  std::string token = lease.token();
  // A shorter wait is for the lease of the job before, which ends a moment after that job.
  auto say_time = std::chrono::steady_clock::now() + kTtl;
  while (lease.state() == v1::Lease::QUEUED || lease.state() == v1::Lease::PENDING) {
    const auto now = std::chrono::steady_clock::now();
    const std::string wanted = FormatBytes(lease.size_bytes());
    if (now >= give_up)
      return absl::ResourceExhaustedError(
          std::format("Its {} have not become free. {}", wanted, lease.queue_place().reason()));
    if (now >= say_time) {
      say(std::format("The task had to wait for {}. {}", wanted, lease.queue_place().reason()));
      say_time = give_up;
    }
    std::this_thread::sleep_for(kPollPeriod);
    v1::RenewLeaseRequest renewal;
    renewal.set_name(lease.name());
    const absl::StatusOr<v1::RenewLeaseResponse> renewed = daemon.RenewLease(renewal);
    // It expires in the queue while the daemon or this program is held up.
    if (absl::IsNotFound(renewed.status())) {
      ABSL_ASSIGN_OR_RETURN(lease, CreateUnderFreeId(daemon, job));
      token = lease.token();
      continue;
    }
    ABSL_RETURN_IF_ERROR(renewed.status());
    lease = renewed->lease();
  }
  return token;
}

}  // namespace gpukeeper::slurm
