#include "server/daemon/jobs/identity.h"

#include <unistd.h>

#include <filesystem>

#include "common/slurm_title.h"
#include "core/base/text_file.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {
namespace {

// Empty unless it is in a pod, or runs a step of a Slurm job.
std::string JobKeyOf(const std::string& proc, const ProcessIdentity& process) {
  // Any user can give a process that name.
  const bool is_trusted = process.user_id == 0 || process.user_id == geteuid();
  const uint32_t slurm_job_id = is_trusted ? ReadSlurmJobOf(proc, process) : 0;
  return Holder{.pod_uid = process.container.pod_uid, .slurm_job_id = slurm_job_id}.JobKey();
}

}  // namespace

uint32_t ReadSlurmJobOf(const std::string& proc, const ProcessIdentity& process) {
  if (process.command != "slurmstepd") return 0;
  return SlurmJobInTitle(
      ReadTextFile(std::format("{}/{}/cmdline", proc, process.key.pid)).value_or(""));
}

Result<ProcessIdentity> ReadStat(const std::string& proc, ProcessKey wanted) {
  const Result<std::string> stat = ReadTextFile(std::format("{}/{}/stat", proc, wanted.pid));
  if (!stat && stat.error().reason == Reason::kNotFound) {
    return Fail(Reason::kNotFound,
                "There is no process {}: it has ended, or /proc hides it from the daemon.",
                wanted.pid);
  }
  GK_TRY(stat);
  // The command is in brackets, and may itself hold any character.
  const size_t open = stat->find('(');
  const size_t close = stat->rfind(')');
  constexpr size_t kThreadsField = 17;
  constexpr size_t kStartField = 19;
  const std::vector<std::string_view> fields =
      SplitText(std::string_view(*stat).substr(close + 1), " ");
  const std::optional<uint64_t> start =
      fields.size() > kStartField ? ParseNumber(fields[kStartField]) : std::nullopt;
  if (open >= close || !start)
    return Fail(Reason::kInternal, "Could not understand {}/{}/stat.", proc, wanted.pid);
  if (wanted.start && wanted.start != start) {
    return Fail(Reason::kNotFound,
                "The process {} has ended, and its pid has been reused by another.",
                wanted.Format());
  }
  constexpr size_t kMaxCommandBytes = 64;
  return ProcessIdentity{
      .key = {wanted.pid, start},
      .command = Printable(stat->substr(open + 1, close - open - 1), kMaxCommandBytes),
      .stopped = fields[0] == "T" || fields[0] == "t",
      // Its first thread may have ended before the others.
      .zombie = (fields[0] == "Z" || fields[0] == "X") && ParseNumber(fields[kThreadsField]) <= 1U,
      .parent = ParseNumber<pid_t>(fields[1]).value_or(0)};
}

Result<ProcessIdentity> ReadIdentity(const std::string& proc, ProcessKey wanted,
                                     std::string_view node) {
  GK_ASSIGN(ProcessIdentity identity, ReadStat(proc, wanted));
  const auto read = [&](const char* file) {
    return ReadTextFile(std::format("{}/{}/{}", proc, wanted.pid, file)).value_or("");
  };
  const std::string status = read("status");
  if (const auto pids = WordsAfter(status, "NSpid:"); !pids.empty())
    identity.container_pid = ParseNumber<pid_t>(pids.back());
  if (const auto users = WordsAfter(status, "Uid:"); !users.empty())
    identity.user_id = ParseNumber<uid_t>(users[0]);
  identity.container = ParseCgroups(read("cgroup"), node);
  // Only now is it sure that all three files were one process's.
  GK_TRY(ReadStat(proc, identity.key));
  return identity;
}

std::map<std::string, ProcessKey> ReadJobProcesses(const std::string& proc, std::string_view node) {
  std::map<std::string, ProcessKey> jobs;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(proc, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::optional<pid_t> pid = ParseNumber<pid_t>(entry->path().filename().native());
    if (!pid) continue;
    const Result<ProcessIdentity> process = ReadIdentity(proc, {*pid}, node);
    const std::string job = process && !process->zombie ? JobKeyOf(proc, *process) : "";
    if (job.empty()) continue;
    ProcessKey& oldest = jobs.try_emplace(job, process->key).first->second;
    if (process->key.start < oldest.start) oldest = process->key;
  }
  return jobs;
}

}  // namespace gpukeeper
