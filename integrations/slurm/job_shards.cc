#include "integrations/slurm/job_shards.h"

#include <array>
#include <cstdio>
#include <format>
#include <regex>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace gpukeeper::slurm {
namespace {

std::string ShellWord(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

absl::StatusOr<std::string> OutputOf(const std::string& command) {
  // The job's SLURM_CLUSTERS would send scontrol to the accounting database.
  // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): each word is quoted.
  FILE* pipe = popen(("unset SLURM_CLUSTERS; " + command + " 2>&1").c_str(), "re");
  if (pipe == nullptr) return absl::ErrnoToStatus(errno, "Cannot run " + command);
  std::string output;
  std::array<char, 4096> buffer{};
  while (fgets(buffer.data(), buffer.size(), pipe) != nullptr) output += buffer.data();
  if (pclose(pipe) == 0) return output;
  return absl::FailedPreconditionError(std::format("{} failed: {:.300}", command, output));
}

}  // namespace

absl::StatusOr<uint64_t> ReadJobShards(const std::string& scontrol, uint32_t job_id,
                                       const std::string& node) {
  ABSL_ASSIGN_OR_RETURN(
      const std::string details,
      OutputOf(std::format("{} --details show job {}", ShellWord(scontrol), job_id)));
  // As "Nodes=n[1-2] CPU_IDs=0-1 Mem=0 GRES=shard:h100:8(IDX:1)", where the type may be missing.
  const std::regex allocation(
      R"(^ +Nodes=(\S+) .* GRES=(?:\S*,)?shard:(?:[^:,]+:)?(\d+)(?:[(,].*)?$)");
  // The first id of an array or of a heterogeneous job lists all of its parts.
  bool is_own = false;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(details, '\n'))) {
    if (line.starts_with("JobId=")) is_own = line.starts_with(std::format("JobId={} ", job_id));
    if (!is_own) continue;
    std::smatch found;
    uint64_t shards = 0;
    if (!std::regex_match(line, found, allocation) || !absl::SimpleAtoi(found.str(2), &shards))
      continue;
    ABSL_ASSIGN_OR_RETURN(const std::string nodes,
                          OutputOf(std::format("{} show hostnames {}", ShellWord(scontrol),
                                               ShellWord(found.str(1)))));
    if (("\n" + nodes).contains("\n" + node + "\n")) return shards;
  }
  if (details.contains(" Nodes=")) return 0;
  return absl::FailedPreconditionError(
      std::format("`scontrol --details show job {}` lists no nodes.", job_id));
}

}  // namespace gpukeeper::slurm
