#include "server/daemon/processes/identity.h"

#include "core/base/text_file.h"

namespace gpukeeper {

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
  constexpr size_t kLongestCommand = 64;
  return ProcessIdentity{
      .key = {wanted.pid, start},
      .command = Printable(stat->substr(open + 1, close - open - 1), kLongestCommand),
      .stopped = fields[0] == "T" || fields[0] == "t"};
}

Result<ProcessKey> ProcessKey::Parse(std::string_view text) {
  const size_t dash = text.find('-');
  ProcessKey key{ParseNumber<pid_t>(text.substr(0, dash)).value_or(0)};
  if (dash != std::string_view::npos) key.start = ParseNumber(text.substr(dash + 1));
  if (key.pid > 0 && (dash == std::string_view::npos || key.start)) return key;
  return Fail(
      Reason::kInvalidArgument,
      "{} does not name a process. Give its pid (4242), or that and its start (4242-91733).",
      Quoted(text));
}

std::string ProcessKey::Format() const {
  return start ? std::format("{}-{}", pid, *start) : std::to_string(pid);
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

}  // namespace gpukeeper
