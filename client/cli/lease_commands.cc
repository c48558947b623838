#include <chrono>
#include <format>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/lease_options.h"
#include "client/cli/lease_text.h"
#include "client/cli/process_names.h"
#include "client/cli/queue_wait.h"
#include "common/units.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

struct LeaseArguments {
  std::string lease;
  std::string gpu;
  LeaseOptions lease_options;
  std::optional<std::chrono::milliseconds> ttl;
  std::string process;
  std::string pod_uid;
  std::optional<uint64_t> size_bytes;
  std::optional<uint64_t> limit_bytes;
  bool dry_run = false;
};

template <typename Request>
Request Naming(const LeaseArguments& arguments) {
  Request request;
  request.set_name(arguments.lease.starts_with("leases/") ? arguments.lease
                                                          : "leases/" + arguments.lease);
  return request;
}

v1::Holder HolderOf(const LeaseArguments& arguments) {
  v1::Holder holder;
  if (!arguments.process.empty()) holder.set_process(ProcessName(arguments.process));
  holder.set_pod_uid(arguments.pod_uid);
  return holder;
}

absl::Status CreateOne(Invocation& cli, const v1::BatchCreateLeasesRequest& batch,
                       std::chrono::milliseconds wait) {
  if (batch.devices_size() > 1)
    return absl::InvalidArgumentError("With several GPUs to choose from, say how many: --gpus 1.");
  v1::CreateLeaseRequest request;
  request.set_lease_id(batch.batch_id());
  *request.mutable_lease() = batch.lease();
  if (batch.devices_size() == 1) request.mutable_lease()->set_device(batch.devices(0));
  request.set_may_reclaim(batch.may_reclaim());
  *request.mutable_may_suspend() = batch.may_suspend();
  request.set_validate_only(batch.validate_only());
  request.set_queue(batch.queue());
  request.set_spread(batch.spread());
  ABSL_ASSIGN_OR_RETURN(const v1::Lease created,
                        Invocation::Await(cli.client().AsyncCreateLease(request)));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Lease> granted, AwaitGrant(cli, {created}, wait));
  cli.Print(granted[0], [&] { DescribeGrant(cli, granted); });
  return absl::OkStatus();
}

absl::Status CreateLease(Invocation& cli, const LeaseArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(v1::BatchCreateLeasesRequest request,
                        arguments.lease_options.ToRequest(cli));
  request.set_batch_id(arguments.lease);
  request.set_validate_only(arguments.dry_run);
  *request.mutable_lease()->mutable_holder() = HolderOf(arguments);
  if (arguments.ttl) {
    *request.mutable_lease()->mutable_ttl() =
        google::protobuf::util::TimeUtil::MillisecondsToDuration(arguments.ttl->count());
  }
  if (!arguments.lease_options.count) return CreateOne(cli, request, arguments.lease_options.wait);
  ABSL_ASSIGN_OR_RETURN(v1::BatchCreateLeasesResponse response,
                        Invocation::Await(cli.client().AsyncBatchCreateLeases(request)));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Lease> granted,
                        AwaitGrant(cli, {response.leases().begin(), response.leases().end()},
                                   arguments.lease_options.wait));
  response.mutable_leases()->Assign(granted.begin(), granted.end());
  cli.Print(response, [&] { DescribeGrant(cli, granted); });
  return absl::OkStatus();
}

absl::Status ListLeases(Invocation& cli, const LeaseArguments& arguments) {
  v1::ListLeasesRequest request;
  if (!arguments.gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(*request.mutable_device(), cli.FindGpu(arguments.gpu));
  }
  return cli.Print(cli.client().AsyncListLeases(request),
                   [&](const v1::ListLeasesResponse& list) { DescribeLeases(cli, list); });
}

absl::Status ShowQueue(Invocation& cli) {
  ABSL_ASSIGN_OR_RETURN(v1::ListLeasesResponse list,
                        Invocation::Await(cli.client().AsyncListLeases({})));
  google::protobuf::erase_if(*list.mutable_leases(), [](const v1::Lease& lease) {
    return lease.state() != v1::Lease::QUEUED;
  });
  cli.Print(list, [&] {
    if (list.leases().empty() && list.waits().empty()) {
      Out() << "Nobody is waiting.\n";
    } else {
      PrintTable(QueueHeadings(), QueueRows(list, std::bind_front(&Invocation::GpuLabel, &cli)));
    }
  });
  return absl::OkStatus();
}

absl::Status ShowLease(Invocation& cli, const LeaseArguments& arguments) {
  return cli.Print(cli.client().AsyncGetLease(Naming<v1::GetLeaseRequest>(arguments)),
                   [&](const v1::Lease& lease) { DescribeLease(cli, lease); });
}

absl::Status Resize(Invocation& cli, const LeaseArguments& arguments) {
  if (!arguments.size_bytes && !arguments.limit_bytes)
    return absl::InvalidArgumentError("Give --memory, --limit or both.");
  auto request = Naming<v1::UpdateLeaseRequest>(arguments);
  if (arguments.size_bytes) request.set_size_bytes(*arguments.size_bytes);
  if (arguments.limit_bytes) request.set_limit_bytes(*arguments.limit_bytes);
  request.set_validate_only(arguments.dry_run);
  return cli.Print(cli.client().AsyncUpdateLease(request), [&](const v1::Lease& lease) {
    Out() << std::format("Lease {} {} {}, limit {}.\n", IdOf(lease.name()),
                         arguments.dry_run ? "would have" : "has", FormatBytes(lease.size_bytes()),
                         LimitOf(lease));
  });
}

absl::Status Renew(Invocation& cli, const LeaseArguments& arguments) {
  return cli.Print(cli.client().AsyncRenewLease(Naming<v1::RenewLeaseRequest>(arguments)),
                   [](const v1::RenewLeaseResponse& response) {
                     Out() << "Renewed until " << TimeOf(response.lease().expire_time()) << ".\n";
                   });
}

absl::Status Claim(Invocation& cli, const LeaseArguments& arguments) {
  auto request = Naming<v1::ClaimLeaseRequest>(arguments);
  *request.mutable_holder() = HolderOf(arguments);
  return cli.Print(cli.client().AsyncClaimLease(request), [](const auto& /*response*/) {
    Out() << "Claimed: the holder can allocate the memory now.\n";
  });
}

absl::Status DeleteLease(Invocation& cli, const LeaseArguments& arguments) {
  const auto request = Naming<v1::DeleteLeaseRequest>(arguments);
  return cli.Print(cli.client().AsyncDeleteLease(request), [&](const auto& /*response*/) {
    Out() << "Deleted lease " << IdOf(request.name()) << ".\n";
  });
}

void AddHolderOptions(CLI::App& app, LeaseArguments& arguments) {
  app.add_option("--pid", arguments.process, "The holder: this process, with its descendants")
      ->type_name("PID");
  app.add_option("--pod-uid", arguments.pod_uid, "The holder: all processes of this pod")
      ->type_name("UID");
}

}  // namespace

void AddLeaseCommands(const Command& program) {
  const auto arguments = std::make_shared<LeaseArguments>();
  program.Add("queue", "List the jobs and the requests that wait for memory, in their order",
              {"queue"}, ShowQueue);
  const Command group = program.Group("lease", "Reserve GPU memory, so that no other job takes it");
  const auto add = group.Adder(arguments);
  const auto add_on_lease = [&](const char* name, const char* summary, const char* example,
                                auto* run) -> CLI::App& {
    CLI::App& app = add(name, summary, {example}, run).app();
    app.add_option("LEASE", arguments->lease, "The lease's id")->required()->type_name("");
    return app;
  };

  const Command create =
      add("create", "Lease memory, if need be after making room",
          {"lease create --memory 2GiB --ttl 5m", "lease create pair --memory 1GiB --gpus 2",
           "lease create --memory 4GiB --gpu 0 --may-reclaim --may-suspend 4242 --dry-run"},
          CreateLease);
  create.app()
      .add_option(
          "LEASE", arguments->lease,
          "Its id, if you want to choose it. With --gpus they are LEASE-0, LEASE-1 and so on")
      ->type_name("");
  arguments->lease_options.AddOptions(create)->required();
  create.Duration(
      "--ttl", [arguments](std::chrono::milliseconds ttl) { arguments->ttl = ttl; },
      "How long it lasts without a renewal or a live holder, from 1s to 24h (default 60s)");
  AddHolderOptions(create.app(), *arguments);
  create.app().add_flag("-n,--dry-run", arguments->dry_run, "Only show the GPU and the plan");

  add("list", "List the leases", {"lease list", "lease list --gpu 0"}, ListLeases)
      .OnGpu(arguments->gpu)
      .app()
      .alias("ls");
  add_on_lease("show", "Show a lease in full", "lease show train", ShowLease);
  const Command resize =
      add("resize", "Change a lease's size or limit, also under a running job",
          {"lease resize train --memory 3GiB", "lease resize train --limit none"}, Resize);
  resize.app().add_option("LEASE", arguments->lease, "The lease's id")->required()->type_name("");
  resize.JobSize(
      "-m,--memory", [arguments](uint64_t bytes) { arguments->size_bytes = bytes; },
      "Its new size");
  AddLimitOption(resize, arguments->limit_bytes, "by default one that equals the size follows it");
  resize.app().add_flag("-n,--dry-run", arguments->dry_run, "Only show whether it would work");
  add_on_lease("renew", "Start a lease's TTL afresh", "lease renew train", Renew);
  AddHolderOptions(add_on_lease("claim", "Release the memory to a holder that has no agent",
                                "lease claim train --pid 4242", Claim),
                   *arguments);
  add_on_lease("delete", "End a lease, and resume what it suspended", "lease delete train",
               DeleteLease)
      .alias("rm");
}

}  // namespace gpukeeper::cli
