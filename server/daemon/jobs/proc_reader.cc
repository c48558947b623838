#include "server/daemon/jobs/proc_reader.h"

#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "common/command_line.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

constexpr const char* kProc = "/proc";
constexpr std::chrono::seconds kProcTimeout{2};

std::chrono::nanoseconds SinceBoot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::chrono::nanoseconds Tick() {
  return std::chrono::nanoseconds(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK);
}

// Not through NSS, which may wait for a server.
std::map<uid_t, std::string> ReadUserNames() {
  std::map<uid_t, std::string> names;
  const std::string passwd = ReadTextFile("/etc/passwd").value_or("");
  for (const std::string_view line : SplitText(passwd, "\n")) {
    const std::vector<std::string_view> fields = SplitText(line, ":");
    if (const auto id = fields.size() > 2 ? ParseNumber<uid_t>(fields[2]) : std::nullopt)
      names.try_emplace(*id, Printable(fields[0], LOGIN_NAME_MAX));
  }
  return names;
}

void AddNames(std::map<pid_t, Result<ProcessIdentity>>& identities,
              const std::filesystem::path& pod_logs) {
  std::map<uid_t, std::string> users = ReadUserNames();
  std::optional<std::map<std::string, PodName>> pods;
  for (auto& [pid, identity] : identities) {
    if (!identity) continue;
    if (identity->user_id) identity->user = users[*identity->user_id];
    if (identity->container.pod_uid.empty()) continue;
    if (!pods) pods = ReadPodNames(pod_logs);
    identity->pod = (*pods)[identity->container.pod_uid];
  }
}

}  // namespace

ProcReader::ProcReader(Loop& loop, const Inventory& inventory, Options options)
    : inventory_(&inventory),
      options_(std::move(options)),
      boot_time_(std::chrono::system_clock::now() - SinceBoot()),
      own_container_(ParseCgroups(ReadTextFile("/proc/self/cgroup").value_or("")).id),
      main_thread_(loop),
      viewers_thread_(loop),
      commands_thread_(loop) {
  if (struct stat status{}; stat("/proc/self/ns/pid", &status) == 0) pid_namespace_ = status.st_ino;
}

template <typename T, typename Reading>
Async<T> ProcReader::Read(Lane lane, Reading reading) {
  BlockingThread& thread = lane == Lane::kMain ? main_thread_ : viewers_thread_;
  Result<T> result = co_await thread.RunWithin(kProcTimeout, std::move(reading));
  if (result || result.error().reason != Reason::kDeadlineExceeded) co_return result;
  co_return Fail(Reason::kBusy,
                 "Reading /proc has stalled, as it can on a stuck process. Try again later.");
}

Async<> ProcReader::CheckPids() const {
  std::ignore = co_await inventory_->Attached();
  if (options_.trust_pids || pid_namespace_ == inventory_->pid_namespace()) co_return Result<>();
  co_return Fail(Reason::kUntrustedPid,
                 "The daemon is not in the host's pid namespace, so a pid may mean another process "
                 "to it. Run it with hostPID or --pid=host; or with --trust_pids if nvidia-smi "
                 "beside it shows the pids that ps does.");
}

Async<ProcessIdentity> ProcReader::Resolve(ProcessKey wanted) {
  return Read<ProcessIdentity>(Lane::kMain, [wanted] { return ReadStat(kProc, wanted); });
}

Async<std::shared_ptr<MarkFile>> ProcReader::OpenMark(ProcessKey process) {
  return Read<std::shared_ptr<MarkFile>>(Lane::kMain,
                                         [process]() -> Result<std::shared_ptr<MarkFile>> {
                                           GK_ASSIGN(MarkFile mark, MarkFile::OpenOf(process.pid));
                                           // The pid must still be this process's.
                                           GK_TRY(ReadStat(kProc, process));
                                           return std::make_shared<MarkFile>(std::move(mark));
                                         });
}

Async<std::map<pid_t, Result<ProcessIdentity>>> ProcReader::Identify(std::vector<ProcessKey> wanted,
                                                                     Names names, Lane lane) {
  using Identities = std::map<pid_t, Result<ProcessIdentity>>;
  return Read<Identities>(
      lane,
      [wanted = std::move(wanted), pod_logs = options_.pod_logs, boot_time = boot_time_,
       own_container = own_container_, names]() -> Result<Identities> {
        Identities identities;
        for (const ProcessKey& key : wanted) {
          Result<ProcessIdentity>& identity = identities[key.pid] =
              ReadIdentity(kProc, key, own_container);
          if (!identity) continue;
          identity->start_time = boot_time + Tick() * static_cast<int64_t>(*identity->key.start);
        }
        if (names == Names::kWith && !identities.empty()) AddNames(identities, pod_logs);
        return identities;
      });
}

asio::awaitable<std::map<pid_t, ProcessAncestry>> ProcReader::Trace(std::vector<pid_t> pids) {
  using Ancestries = std::map<pid_t, ProcessAncestry>;
  if (Clock::now() - ancestries_since_ >= std::chrono::seconds(1)) {
    ancestries_.clear();
    ancestries_since_ = Clock::now();
  }
  Ancestries traced;
  std::erase_if(pids, [&](pid_t pid) {
    const auto known = ancestries_.find(pid);
    if (known != ancestries_.end()) traced.insert(*known);
    return known != ancestries_.end();
  });
  if (pids.empty()) co_return traced;
  auto read = [pids, own_container = own_container_]() -> Result<Ancestries> {
    Ancestries ancestries;
    for (const pid_t pid : pids) {
      if (const auto ancestry = ReadAncestry(kProc, pid, own_container))
        ancestries[pid] = *ancestry;
    }
    return ancestries;
  };
  const Result<Ancestries> fresh = co_await Read<Ancestries>(Lane::kMain, std::move(read));
  if (fresh) {
    ancestries_.insert_range(*fresh);
    traced.insert_range(*fresh);
  }
  co_return traced;
}

asio::awaitable<std::map<pid_t, std::string>> ProcReader::ReadCommandLines(
    std::vector<ProcessKey> processes) {
  using Lines = std::map<pid_t, std::string>;
  if (processes.empty()) co_return Lines();
  auto read = [processes]() -> Result<Lines> {
    Lines lines;
    for (const ProcessKey& key : processes) {
      std::array<char, 4096> start{};
      std::ifstream file(std::format("{}/{}/cmdline", kProc, key.pid));
      file.read(start.data(), start.size());
      const auto words =
          SplitText(std::string_view(start.data(), file.gcount()), std::string_view("\0", 1)) |
          std::ranges::to<std::vector<std::string>>();
      if (ReadStat(kProc, key)) lines[key.pid] = Printable(SummarizeCommand(words), 128);
    }
    return lines;
  };
  const Result<Lines> lines =
      co_await commands_thread_.RunWithin(std::chrono::milliseconds(500), std::move(read));
  co_return lines.value_or(Lines());
}

Async<std::map<std::string, PodName>> ProcReader::ReadPods() {
  using Pods = std::map<std::string, PodName>;
  return Read<Pods>(Lane::kViewers, [pod_logs = options_.pod_logs]() -> Result<Pods> {
    return ReadPodNames(pod_logs);
  });
}

Async<std::map<std::string, ProcessKey>> ProcReader::FindJobProcesses() {
  using Jobs = std::map<std::string, ProcessKey>;
  return Read<Jobs>(Lane::kViewers, [own_container = own_container_]() -> Result<Jobs> {
    return ReadJobProcesses(kProc, own_container);
  });
}

bool ProcReader::stalled() const { return main_thread_.delay() >= kProcTimeout; }

asio::awaitable<std::set<ProcessKey>> ProcReader::FindEnded(std::set<ProcessKey> processes) {
  using Keys = std::set<ProcessKey>;
  if (processes.empty()) co_return processes;
  const Result<> trusted = co_await CheckPids();
  if (!trusted) co_return Keys();
  auto read = [processes]() -> Result<Keys> {
    Keys ended;
    for (const ProcessKey& key : processes) {
      const Result<ProcessIdentity> process = ReadStat(kProc, key);
      if (process ? process->zombie : process.error().reason == Reason::kNotFound)
        ended.insert(key);
    }
    return ended;
  };
  const Result<Keys> ended = co_await Read<Keys>(Lane::kMain, std::move(read));
  co_return ended.value_or(Keys());
}

uint64_t ProcReader::TicksNow() { return SinceBoot() / Tick(); }

}  // namespace gpukeeper
