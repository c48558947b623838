#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "client/cli/command.h"
#include "client/cli/process_names.h"
#include "common/units.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

using google::protobuf::util::TimeUtil;

struct SuspensionArguments {
  std::string process;
  v1::SuspendProcessRequest suspend;
  bool all = false;
  std::optional<std::chrono::milliseconds> keep_awake;
  bool dry_run = false;
};

std::string ReturnOf(const v1::Process& process) {
  const v1::Suspension& suspension = process.suspension();
  if (suspension.asleep()) return "It wakes at its next CUDA call.";
  if (suspension.has_due_time()) return "It is due back at " + TimeOf(suspension.due_time()) + ".";
  if (suspension.lease().empty())
    return std::format("'gpukeeper resume {}' resumes it.", process.pid());
  return "It is due back when lease " + IdOf(suspension.lease()) + " ends.";
}

absl::Status Suspend(Invocation& cli, const SuspensionArguments& arguments) {
  v1::SuspendProcessRequest request = arguments.suspend;
  v1::GetProcessRequest lookup;
  lookup.set_name(ProcessName(arguments.process));
  ABSL_ASSIGN_OR_RETURN(const v1::Process before,
                        Invocation::Await(cli.client().AsyncGetProcess(lookup)));
  request.set_name(before.name());
  request.set_validate_only(arguments.dry_run);
  return cli.Print(cli.client().AsyncSuspendProcess(request), [&](const auto& response) {
    const std::string pid = PidIn(request.name());
    const std::string sizes =
        std::format("{} of caches released, {} on the host", FormatBytes(response.released_bytes()),
                    FormatBytes(response.moved_bytes()));
    if (before.suspension().asleep() && !arguments.dry_run) {
      Out() << std::format("Process {} was asleep, and no longer wakes by itself.\n", pid);
    } else if (before.has_suspension()) {
      Out() << std::format("Process {} was suspended already, and nothing has changed.\n", pid);
    } else if (arguments.dry_run) {
      Out() << std::format("Process {} can be suspended: about {}.\n", pid, sizes);
    } else {
      Out() << std::format("Process {} is suspended: {}.\n", pid, sizes);
    }
    if (response.process().has_suspension()) Out() << ReturnOf(response.process()) << '\n';
  });
}

Future<v1::ResumeProcessResponse> BeginResume(Invocation& cli, const std::string& name,
                                              bool dry_run) {
  v1::ResumeProcessRequest request;
  request.set_name(name);
  request.set_validate_only(dry_run);
  return cli.client().AsyncResumeProcess(request);
}

void DescribeResume(const v1::Process& process) {
  Out() << "Process " << process.pid()
        << (process.has_suspension() ? " has room to resume.\n" : " is running.\n");
}

// Goes on after a failure, and returns the first.
absl::Status ResumeAll(Invocation& cli, bool dry_run) {
  ABSL_ASSIGN_OR_RETURN(const auto list, Invocation::Await(cli.client().AsyncListProcesses({})));
  absl::Status status = Trouble(list);
  for (const v1::DeviceUsage& usage : list.devices()) status.Update(Trouble(usage));
  v1::ListProcessesResponse outcomes;
  for (const v1::Process& process : list.processes()) {
    if (!process.has_suspension()) continue;
    const auto resumed = Invocation::Await(BeginResume(cli, process.name(), dry_run));
    status.Update(resumed.status());
    *outcomes.add_processes() = resumed.ok() ? resumed->process() : process;
    if (cli.json()) continue;
    if (resumed.ok()) {
      DescribeResume(resumed->process());
    } else {
      Out() << "Process " << process.pid() << " is not resumed.\n";
    }
  }
  cli.Print(outcomes, [&] {
    if (outcomes.processes().empty() && status.ok()) Out() << "No process is suspended.\n";
  });
  return status;
}

absl::Status BlockSuspensions(Invocation& cli, std::chrono::milliseconds time) {
  v1::BlockSuspensionsRequest request;
  *request.mutable_duration() = TimeUtil::MillisecondsToDuration(time.count());
  return Invocation::Await(cli.client().AsyncBlockSuspensions(request)).status();
}

absl::Status ResumeAllAndKeepAwake(Invocation& cli, std::chrono::milliseconds time) {
  ABSL_RETURN_IF_ERROR(BlockSuspensions(cli, time));
  absl::Status status = ResumeAll(cli, /*dry_run=*/false);
  // A sleeper that did not fit can wake only if another goes to sleep.
  if (!status.ok()) BlockSuspensions(cli, {}).IgnoreError();
  return status;
}

absl::Status Resume(Invocation& cli, const SuspensionArguments& arguments) {
  if (arguments.keep_awake) return ResumeAllAndKeepAwake(cli, *arguments.keep_awake);
  if (arguments.all) return ResumeAll(cli, arguments.dry_run);
  if (arguments.process.empty())
    return absl::InvalidArgumentError("Give a pid, or --all. 'gpukeeper processes' lists them.");
  return cli.Print(BeginResume(cli, ProcessName(arguments.process), arguments.dry_run),
                   [](const auto& response) { DescribeResume(response.process()); });
}

absl::Status CancelWait(Invocation& cli, const SuspensionArguments& arguments) {
  v1::CancelWaitRequest request;
  request.set_name(ProcessName(arguments.process));
  return cli.Print(cli.client().AsyncCancelWait(request), [](const auto& response) {
    const v1::Process& process = response.process();
    if (process.has_suspension()) {
      Out() << std::format("Process {} stays suspended. {}\n", process.pid(), ReturnOf(process));
    } else {
      Out() << std::format("The allocation of process {} has failed.\n", process.pid());
    }
  });
}

}  // namespace

void AddSuspensionCommands(const Command& program) {
  const auto arguments = std::make_shared<SuspensionArguments>();

  const Command suspend =
      program.Add("suspend", "Pause a process that allows it, and move its GPU memory to the host",
                  {"suspend 4242 --dry-run", "suspend 4242 --for 30m"},
                  [arguments](Invocation& cli) { return Suspend(cli, *arguments); });
  suspend.app().add_option("PID", arguments->process, kProcessHelp)->required()->type_name("");
  suspend.Duration(
      "--for",
      [arguments](std::chrono::milliseconds time) {
        *arguments->suspend.mutable_max_duration() = TimeUtil::MillisecondsToDuration(time.count());
      },
      "After this long it resumes by itself, as soon as there is room");
  suspend.Duration(
      "--lock-timeout",
      [arguments](std::chrono::milliseconds time) {
        *arguments->suspend.mutable_lock_timeout() = TimeUtil::MillisecondsToDuration(time.count());
      },
      "How long its GPU work may take to end (default 10s)");
  suspend.app().add_flag("-n,--dry-run", arguments->dry_run, "Only check that it can be");

  const Command resume =
      program.Add("resume", "Move a suspended process's memory back, and let it run on",
                  {"resume 4242", "resume --all"},
                  [arguments](Invocation& cli) { return Resume(cli, *arguments); });
  CLI::Option* process =
      resume.app().add_option("PID", arguments->process, kProcessHelp)->type_name("");
  resume.app().add_flag("--all", arguments->all, "Every suspended process")->excludes(process);
  resume.app().add_flag("-n,--dry-run", arguments->dry_run, "Only check that there is room");
  resume
      .Duration(
          "--keep-awake",
          [arguments](std::chrono::milliseconds time) { arguments->keep_awake = time; },
          "If all resume, suspend no job for this long, up to 1h")
      ->needs("--all")
      ->excludes("--dry-run");

  program
      .Add("cancel", "End a job's wait for memory: its allocation fails, or it stays suspended",
           {"cancel 4242"}, [arguments](Invocation& cli) { return CancelWait(cli, *arguments); })
      .app()
      .add_option("PID", arguments->process, kProcessHelp)
      ->required()
      ->type_name("");
}

}  // namespace gpukeeper::cli
