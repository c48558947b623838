#include "client/cli/lease_text.h"

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/process_names.h"
#include "common/units.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

Cell LeaseState(const v1::Lease& lease) {
  const std::string word = InWords(v1::Lease::State_Name(lease.state()));
  if (lease.state() == v1::Lease::FAILED) return {word, Color::kRed};
  if (lease.holder_suspended()) return "suspended";
  if (lease.lent_bytes() > 0) return word + ", lending";
  if (!lease.unenforced_reason().empty()) return {word + ", not enforced", Color::kYellow};
  return {word, lease.has_error() ? Color::kYellow : Color::kPlain};
}

Cell UseOf(const v1::Lease& lease) {
  return {BytesIf(lease.has_used_bytes(), lease.used_bytes()),
          lease.used_bytes() > lease.size_bytes() ? Color::kYellow : Color::kPlain};
}

std::string HolderOf(const v1::Lease& lease) {
  if (!lease.pod().empty()) return "pod " + lease.pod();
  if (!lease.holder().pod_uid().empty()) return "pod " + lease.holder().pod_uid();
  if (lease.slurm_job_id() != 0) return std::format("Slurm job {}", lease.slurm_job_id());
  // Its own processes come first, since `suspend` takes no launcher that only started them.
  if (!lease.processes().empty()) return PidIn(lease.processes(lease.processes_size() - 1));
  return lease.holder().process().empty() ? "-" : PidIn(lease.holder().process());
}

std::string GpuOf(Invocation& cli, const v1::Lease& lease) {
  return lease.device().empty() ? "-" : cli.GpuLabel(lease.device());
}

std::string ExpiryOf(const v1::Lease& lease) {
  using google::protobuf::util::TimeUtil;
  const std::chrono::milliseconds left(
      TimeUtil::DurationToMilliseconds(lease.expire_time() - TimeUtil::GetCurrentTime()));
  if (!lease.processes().empty()) return "with its holder";
  return left.count() > 0 ? "in " + FormatDuration(left) : "with its holder";
}

}  // namespace

std::string StepInWords(const v1::RoomStep& step) {
  if (step.process().empty())
    return std::format("borrow from an unclaimed lease ({})", FormatBytes(step.freed_bytes()));
  const char* verb = "reclaim from";
  if (step.kind() == v1::RoomStep::SUSPEND) verb = "suspend";
  if (step.kind() == v1::RoomStep::LEND) verb = "borrow from";
  return std::format("{} {} ({})", verb, PidIn(step.process()), FormatBytes(step.freed_bytes()));
}

std::string LimitOf(const v1::Lease& lease) {
  return lease.has_limit_bytes() && lease.limit_bytes() != UINT64_MAX
             ? FormatBytes(lease.limit_bytes())
             : "none";
}

void DescribeLeases(Invocation& cli, const v1::ListLeasesResponse& list) {
  std::vector<Row> rows;
  for (const v1::Lease& lease : list.leases()) {
    rows.push_back({GpuOf(cli, lease), IdOf(lease.name()), LeaseState(lease),
                    FormatBytes(lease.size_bytes()), LimitOf(lease), UseOf(lease), HolderOf(lease),
                    ExpiryOf(lease), OrDash(lease.owner())});
  }
  PrintTable({">GPU", "LEASE", "STATE", ">SIZE", ">LIMIT", ">USED", "HOLDER", "EXPIRES", "OWNER"},
             rows);
}

std::vector<std::string> QueueHeadings() {
  return {">PLACE", "LEASE", "OWNER", ">PRIORITY", ">SIZE", "GPU", ">WAITED", "WHY"};
}

std::vector<Row> QueueRows(const v1::ListLeasesResponse& list,
                           const std::function<std::string(const std::string&)>& gpu_label) {
  std::map<std::string, size_t> batch_sizes;
  for (const v1::Lease& lease : list.leases()) ++batch_sizes[lease.batch_id()];
  std::vector<Row> rows;
  for (const v1::Wait& wait : list.waits()) {
    rows.push_back({"-", "pid " + PidIn(wait.process()), OrDash(wait.owner()),
                    std::to_string(wait.priority()), FormatBytes(wait.size_bytes()),
                    gpu_label(wait.device()), InSeconds(SecondsSince(wait.start_time())),
                    wait.reason()});
  }
  for (const v1::Lease& lease : list.leases()) {
    const bool is_batch = !lease.batch_id().empty();
    if (!lease.has_queue_place() || (is_batch && IdOf(lease.name()) != lease.batch_id() + "-0"))
      continue;
    const size_t count = is_batch ? batch_sizes[lease.batch_id()] : 1;
    const v1::QueuePlace& place = lease.queue_place();
    const std::string gpus =
        absl::StrJoin(place.devices(), ",",
                      [&](std::string* out, const std::string& name) { *out += gpu_label(name); });
    rows.push_back(
        {std::to_string(place.position()), IdOf(lease.name()), OrDash(lease.owner()),
         std::to_string(lease.priority()),
         (count > 1 ? std::format("{} x ", count) : "") + FormatBytes(lease.size_bytes()),
         gpus.empty() ? "any" : gpus, InSeconds(SecondsSince(lease.create_time())),
         place.reason()});
  }
  return rows;
}

void DescribeLease(Invocation& cli, const v1::Lease& lease) {
  const auto write_pid = [](std::string* out, const std::string& name) { *out += PidIn(name); };
  std::vector<Row> rows = {
      {"Lease", IdOf(lease.name())},
      {"State", LeaseState(lease)},
      {"Owner", OrDash(lease.owner())},
      {"Priority", std::to_string(lease.priority())},
      {"GPU", GpuOf(cli, lease)},
      {"Size", FormatBytes(lease.size_bytes())},
      {"Limit", LimitOf(lease)},
      {"Used", UseOf(lease)},
      {"Held", FormatBytes(lease.held_bytes())},
      {"Holder", HolderOf(lease)},
      {"Processes", OrDash(absl::StrJoin(lease.processes(), ", ", write_pid))},
      {"Created", TimeOf(lease.create_time())},
      {"Expires", ExpiryOf(lease)},
  };
  for (const v1::RoomStep& step : lease.room_steps())
    rows.push_back({"Room step", StepInWords(step)});
  if (lease.has_queue_place())
    rows.push_back({"Queue", std::format("Number {}. {}", lease.queue_place().position(),
                                         lease.queue_place().reason())});
  if (lease.lent_bytes() > 0) rows.push_back({"Lent", FormatBytes(lease.lent_bytes())});
  if (lease.refused_allocations() > 0)
    rows.push_back({"Refused at the limit", std::to_string(lease.refused_allocations())});
  if (lease.delayed_allocations() > 0)
    rows.push_back({"Had to wait", std::to_string(lease.delayed_allocations())});
  if (!lease.unenforced_reason().empty())
    rows.push_back({"Not enforced", {lease.unenforced_reason(), Color::kYellow}});
  if (lease.has_error()) rows.push_back({"Error", {lease.error().message(), Color::kYellow}});
  PrintFields(rows);
}

void DescribeGrant(Invocation& cli, const std::vector<v1::Lease>& leases) {
  std::vector<std::string> tokens;
  std::vector<std::string> uuids;
  for (const v1::Lease& lease : leases) {
    const std::string what =
        std::format("{} on GPU {}", FormatBytes(lease.size_bytes()), cli.GpuLabel(lease.device()));
    if (lease.token().empty()) {
      Out() << "Would lease " << what << ".\n";
    } else {
      Out() << "Leased " << what << " as " << IdOf(lease.name()) << ".\n";
      tokens.push_back(lease.token());
      uuids.push_back(IdOf(lease.device()));
    }
    for (const v1::RoomStep& step : lease.room_steps()) Out() << "  " << StepInWords(step) << '\n';
  }
  if (tokens.empty() || leases[0].state() == v1::Lease::CLAIMED) return;
  Out() << "Within " << FormatDuration(std::chrono::seconds(leases[0].ttl().seconds()))
        << ", start the holder under 'gpukeeper run', with:\n  GPUKEEPER_LEASE="
        << absl::StrJoin(tokens, ",") << " CUDA_VISIBLE_DEVICES=" << absl::StrJoin(uuids, ",")
        << '\n';
}

}  // namespace gpukeeper::cli
