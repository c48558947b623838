#include "client/cli/lease_text.h"

#include <chrono>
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
  if (!lease.unenforced_reason().empty()) return {word + ", not enforced", Color::kYellow};
  return {word, lease.has_error() ? Color::kYellow : Color::kPlain};
}

Cell UseOf(const v1::Lease& lease) {
  return {BytesIf(lease.has_used_bytes(), lease.used_bytes()),
          lease.used_bytes() > lease.size_bytes() ? Color::kYellow : Color::kPlain};
}

std::string HolderOf(const v1::Lease& lease) {
  if (!lease.holder().pod_uid().empty()) return "pod " + lease.holder().pod_uid();
  if (!lease.holder().process().empty()) return PidIn(lease.holder().process());
  return lease.processes().empty() ? "-" : PidIn(lease.processes(0));
}

std::string ExpiryOf(const v1::Lease& lease) {
  using google::protobuf::util::TimeUtil;
  const std::chrono::milliseconds left(
      TimeUtil::DurationToMilliseconds(lease.expire_time() - TimeUtil::GetCurrentTime()));
  return left.count() > 0 ? "in " + FormatDuration(left) : "with its holder";
}

}  // namespace

std::string StepInWords(const v1::RoomStep& step) {
  return std::format("{} {} ({})",
                     step.kind() == v1::RoomStep::SUSPEND ? "suspend" : "reclaim from",
                     PidIn(step.process()), FormatBytes(step.freed_bytes()));
}

std::string LimitOf(const v1::Lease& lease) {
  return lease.has_limit_bytes() && lease.limit_bytes() != UINT64_MAX
             ? FormatBytes(lease.limit_bytes())
             : "none";
}

void DescribeLeases(Invocation& cli, const v1::ListLeasesResponse& list) {
  std::vector<Row> rows;
  for (const v1::Lease& lease : list.leases()) {
    rows.push_back({cli.GpuLabel(lease.device()), IdOf(lease.name()), LeaseState(lease),
                    FormatBytes(lease.size_bytes()), LimitOf(lease), UseOf(lease), HolderOf(lease),
                    ExpiryOf(lease)});
  }
  PrintTable({">GPU", "LEASE", "STATE", ">SIZE", ">LIMIT", ">USED", "HOLDER", "EXPIRES"}, rows);
}

void DescribeLease(Invocation& cli, const v1::Lease& lease) {
  const auto write_pid = [](std::string* out, const std::string& name) { *out += PidIn(name); };
  std::vector<Row> rows = {
      {"Lease", IdOf(lease.name())},
      {"State", LeaseState(lease)},
      {"GPU", cli.GpuLabel(lease.device())},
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
