#include "server/agent/hooks/call_watch.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/text_file.h"

namespace gpukeeper::agent {
namespace {

// Most running threads reach the barrier or sleep by then, and need no signal.
constexpr int kLooksBeforeSampling = 5;

void RecordSample(int /*signal*/, siginfo_t* info, void* context) {
  if (info->si_code != SI_TIMER) return;
  auto* caller = static_cast<Caller*>(info->si_value.sival_ptr);
  if (Caller::InSection(caller->sections)) return;
  caller->sampled_address = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
}

// A real-time signal that the job neither handles nor blocks. The handler stays, since a signal may
// arrive after its timer is deleted.
std::optional<int> ClaimSignal(uint64_t blocked) {
  for (int signal = SIGRTMAX - 1; signal >= SIGRTMIN; --signal) {
    struct sigaction action{};
    if ((blocked >> (signal - 1) & 1) != 0 || sigaction(signal, nullptr, &action) != 0) continue;
    if (action.sa_sigaction == RecordSample) return signal;
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_sigaction = RecordSample;
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
    if (sigaction(signal, &action, nullptr) == 0) return signal;
  }
  return std::nullopt;
}

// The driver's code, and all that it calls outside a guarded section.
bool MayRunForTheDriver(std::string_view file) {
  constexpr std::array kPrefixes = {"libcuda.so", "libnvidia-", "libgpukeeper_agent",
                                    "libc.so",    "libc-",      "libpthread",
                                    "libm.so",    "libm-",      "libdl",
                                    "librt",      "ld-",        "[v"};
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

// Not by dladdr, whose lock a parked thread may hold.
bool IsJobsCode(uintptr_t address) {
  const std::string maps = ReadTextFile("/proc/self/maps").value_or("");
  for (const std::string_view line : SplitText(maps, "\n")) {
    const std::vector<std::string_view> range = SplitText(line.substr(0, line.find(' ')), "-");
    if (range.size() == 2 && ParseNumber(range[0], 16) <= address &&
        ParseNumber(range[1], 16) > address)
      return !MayRunForTheDriver(line.substr(std::min(line.find_first_of("/["), line.size())));
  }
  return false;
}

}  // namespace

CallWatch::CallWatch(Caller& caller) : caller_(&caller), thread_id_(caller.thread_id) {
  caller.sampled_address = 0;
}

bool CallWatch::IsOutside() {
  if (thread_id_ == 0 || caller_->thread_id != thread_id_ || caller_->parked ||
      caller_->role == Caller::Role::kExempt)
    return true;
  const uint64_t sections = caller_->sections;
  const Result<std::string> status =
      ReadTextFile(std::format("/proc/self/task/{}/status", thread_id_));
  if (!status) return syscall(SYS_tgkill, getpid(), thread_id_, 0) != 0 && errno == ESRCH;
  const auto field = [&](std::string_view label) {
    const std::vector<std::string_view> words = WordsAfter(*status, label);
    return words.empty() ? std::string_view() : words[0];
  };
  if (field("State:") == "Z" || Caller::IsDriversName(field("Name:"))) return true;
  if (Caller::InSection(sections)) return false;
  // If it has entered a section meanwhile, it may have been asleep in that.
  if (field("State:") == "S") return caller_->sections == sections;
  if (!timer_ && ++times_running_ >= kLooksBeforeSampling)
    StartSampling(ParseNumber(field("SigBlk:"), 16).value_or(0));
  const uintptr_t address = caller_->sampled_address.exchange(0);
  return address != 0 && IsJobsCode(address);
}

void CallWatch::StartSampling(uint64_t blocked_signals) {
  const std::optional<int> signal = ClaimSignal(blocked_signals);
  if (!signal) return;
  sigevent event{.sigev_value = {.sival_ptr = caller_},
                 .sigev_signo = *signal,
                 .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = thread_id_;
  timer_t timer{};
  if (timer_create(caller_->cpu_clock, &event, &timer) != 0) return;
  timer_.emplace([timer] { timer_delete(timer); });
  constexpr timespec kPeriod{.tv_nsec = 1'000'000};
  const itimerspec repeating{kPeriod, kPeriod};
  timer_settime(timer, 0, &repeating, nullptr);
}

bool MaySleepOutsideDriver(const Caller& caller) {
  const uint64_t sections = caller.sections;
  if (Caller::InSection(sections)) return false;
  std::array<char, 64> text{};
  std::format_to(text.data(), "/proc/self/task/{}/stat", caller.thread_id.load());
  const int file = open(text.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  const ssize_t size = read(file, text.data(), text.size());
  close(file);
  const std::string_view line(text.data(), std::max<ssize_t>(size, 0));
  return !line.contains(") R") && !line.contains(") D") && caller.sections == sections;
}

}  // namespace gpukeeper::agent
