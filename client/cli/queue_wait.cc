#include "client/cli/queue_wait.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>

#include "client/cli/terminal.h"
#include "common/text.h"
#include "common/units.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

using WaitClock = std::chrono::steady_clock;

// A signal handler can reach only a global.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
std::atomic<int> caught_signal = 0;

// Puts off the signals that end a program, until it is destroyed.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
      if (std::signal(signal, [](int number) { caught_signal = number; }) == SIG_IGN) {
        std::ignore = std::signal(signal, SIG_IGN);
      } else {
        deferred_.push_back(signal);
      }
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (const int signal : deferred_) std::ignore = std::signal(signal, SIG_DFL);
    if (caught_signal != 0) std::ignore = std::raise(caught_signal);
  }

 private:
  std::vector<int> deferred_;
};

// A terminal has one line that is rewritten. A log gets a line for each new place.
class PlaceDisplay {
 public:
  void Show(const v1::QueuePlace& place) {
    const std::string text = std::format("gpukeeper: Waiting, number {} in the queue. {}",
                                         place.position(), place.reason());
    if (IsTerminal(stderr)) {
      // A line that wraps cannot be rewritten.
      winsize size{};
      const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
      line_.Show(WithoutControls(text.substr(0, is_known ? size.ws_col - 1 : 79)));
    } else if (std::exchange(position_, place.position()) != place.position()) {
      std::cerr << Render(text, stderr) << '\n';
    }
  }

 private:
  ProgressLine line_;
  uint32_t position_ = 0;
};

// Leaves in `last` what it has seen of them last.
absl::Status WatchUntilGranted(Invocation& cli, v1::WatchLeasesResponse& last,
                               WaitClock::time_point give_up) {
  v1::WatchLeasesRequest request;
  for (const v1::Lease& lease : last.leases()) request.add_names(lease.name());
  v1::RenewLeaseRequest renewal;
  renewal.set_name(request.names(0));
  const std::chrono::milliseconds period(
      google::protobuf::util::TimeUtil::DurationToMilliseconds(last.leases(0).ttl()) / 3);
  PlaceDisplay display;
  display.Show(last.leases(0).queue_place());
  const Cancellation stop;
  const auto on_message = [&](const v1::WatchLeasesResponse& response) {
    last = response;
    if (last.leases().empty() || last.leases(0).state() != v1::Lease::QUEUED) {
      stop.Cancel();
    } else {
      display.Show(last.leases(0).queue_place());
    }
  };
  const Watch watch = cli.client().WatchLeases(request, {on_message}, {.cancellation = stop});
  WaitClock::time_point next_renewal = WaitClock::now() + period;
  while (!watch.WaitFor(std::chrono::milliseconds(100))) {
    if (caught_signal != 0 || WaitClock::now() >= give_up) stop.Cancel();
    if (WaitClock::now() < next_renewal) continue;
    next_renewal = WaitClock::now() + period;
    cli.client().AsyncRenewLease(renewal, {.timeout = period});
  }
  return stop.cancelled() ? absl::OkStatus() : watch.Wait();
}

absl::Status CheckGranted(const v1::WatchLeasesResponse& last, size_t count,
                          std::chrono::milliseconds wait) {
  if (std::cmp_less(last.leases_size(), count))
    return absl::NotFoundError("The request has left the queue: it was deleted, or has expired.");
  for (const v1::Lease& lease : last.leases()) {
    if (lease.state() == v1::Lease::FAILED)
      return MakeError(absl::StatusCode::kFailedPrecondition, lease.error().message(),
                       "LEASE_FAILED");
    if (lease.state() != v1::Lease::QUEUED) continue;
    return MakeError(
        absl::StatusCode::kResourceExhausted,
        std::format("Gave up after {}, as number {} in the queue. {}", FormatDuration(wait),
                    lease.queue_place().position(), lease.queue_place().reason()),
        "OUT_OF_MEMORY");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<v1::Lease>> AwaitGrant(Invocation& cli, std::vector<v1::Lease> leases,
                                                  std::chrono::milliseconds wait) {
  if (leases[0].state() != v1::Lease::QUEUED) return leases;
  const DeferredSignals signals;
  v1::WatchLeasesResponse last;
  last.mutable_leases()->Assign(leases.begin(), leases.end());
  absl::Status status = WatchUntilGranted(
      cli, last,
      WaitClock::now() + std::min<std::chrono::milliseconds>(wait, std::chrono::years(1)));
  status.Update(CheckGranted(last, leases.size(), wait));
  if (caught_signal != 0) status.Update(absl::CancelledError("It was interrupted."));
  for (int i = 0; std::cmp_less(i, leases.size()); ++i) {
    if (status.ok()) {
      last.mutable_leases(i)->set_token(leases[i].token());
      leases[i] = last.leases(i);
    } else if (std::ranges::contains(last.leases(), leases[i].name(), &v1::Lease::name)) {
      v1::DeleteLeaseRequest deletion;
      deletion.set_name(leases[i].name());
      std::ignore = cli.client().DeleteLease(deletion, {.timeout = std::chrono::seconds(2)});
    }
  }
  if (!status.ok()) return status;
  return leases;
}

}  // namespace gpukeeper::cli
