#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "client/cli/command.h"
#include "client/cli/process_text.h"
#include "client/cli/top_view.h"
#include "common/text.h"
#include "ftxui/component/component.hpp"
#include "ftxui/component/screen_interactive.hpp"
#include "ftxui/screen/terminal.hpp"

namespace gpukeeper::cli {
namespace {

struct TopArguments {
  std::chrono::milliseconds interval{1000};
  bool once = false;
  JobSelection selection;
};

// The calls for one frame's jobs.
struct JobsReading {
  JobsReading(const Client& client, const CallOptions& options)
      : processes(client.AsyncListProcesses({}, options)),
        leases(client.AsyncListLeases({}, options)) {}

  bool WaitUntil(std::chrono::steady_clock::time_point time) const {
    return processes.WaitFor(time - std::chrono::steady_clock::now()) &&
           leases.WaitFor(time - std::chrono::steady_clock::now());
  }

  void CopyTo(TopState& state) const {
    // After a failure the last lists stay, as the last readings of the devices do.
    state.processes = processes.Get().value_or(state.processes);
    state.leases = leases.Get().value_or(state.leases);
    state.processes_trouble =
        (processes.Get().ok() ? leases.Get().status() : processes.Get().status()).message();
  }

  Future<v1::ListProcessesResponse> processes;
  Future<v1::ListLeasesResponse> leases;
};

// Each user who has a job or a lease in turn, and then all.
std::string NextUser(const TopState& state) {
  std::set<std::string> users;
  for (const v1::Process& process : state.processes.processes()) users.insert(UserOf(process));
  for (const v1::Lease& lease : state.leases.leases()) users.insert(lease.owner());
  const auto next = users.upper_bound(state.selection.user);
  return next == users.end() ? "" : *next;
}

absl::StatusOr<TopState> ReadOnce(Invocation& cli) {
  TopState state;
  ABSL_ASSIGN_OR_RETURN(*state.snapshot.mutable_node(),
                        Invocation::Await(cli.client().AsyncGetNode({})));
  if (state.snapshot.node().has_error()) return state;
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Device> devices, cli.Devices());
  state.snapshot.mutable_devices()->Assign(devices.begin(), devices.end());
  JobsReading(cli.client(), {}).CopyTo(state);
  return state;
}

void PrintFrame(const TopState& state) {
  const TopLayout layout{IsTerminal(stdout) ? ftxui::Terminal::Size().dimx : 120, 0,
                         WantsColor(stdout)};
  ftxui::Element frame = ftxui::vbox({DrawHeader(state, layout), DrawBody(state, layout)});
  auto screen = ftxui::Screen::Create(ftxui::Dimension::Fixed(layout.columns),
                                      ftxui::Dimension::Fit(frame, /*extend_beyond_screen=*/true));
  ftxui::Render(screen, frame);
  std::string text = screen.ToString();
  std::erase(text, '\r');
  Out() << text << '\n';
}

// The live view, fed by a watch and by a thread that polls the processes.
class Top {
 public:
  Top(Client client, TopState first) : client_(std::move(client)), state_(std::move(first)) {}

  absl::Status Run(std::chrono::milliseconds interval) {
    const Watch watch =
        client_.WatchDevices({}, {
                                     [this](const v1::WatchDevicesResponse& snapshot) {
                                       Update([&] {
                                         state_.snapshot = snapshot;
                                         state_.snapshot_trouble.clear();
                                       });
                                     },
                                     [this](const absl::Status& why) {
                                       Update([&] { state_.snapshot_trouble = why.message(); });
                                     },
                                 });
    const std::jthread poller([&](const std::stop_token& stop) { Poll(stop, interval, watch); });
    screen_.TrackMouse(false);
    screen_.Loop(ftxui::Renderer([this] { return Draw(); }) |
                 ftxui::CatchEvent([this](const ftxui::Event& event) { return OnKey(event); }));
    return watch.WaitFor({}) ? watch.Wait() : absl::OkStatus();
  }

 private:
  void Update(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    if (drawing_) screen_.PostEvent(ftxui::Event::Custom);
  }

  void Poll(const std::stop_token& stop, std::chrono::milliseconds interval, const Watch& watch) {
    const Cancellation cancellation;
    const std::stop_callback on_stop(stop, [&] { cancellation.Cancel(); });
    std::optional<JobsReading> asked;
    std::mutex sleeping;
    std::unique_lock lock(sleeping);
    while (!stop.stop_requested()) {
      // A slow answer does not hold up the history.
      if (!asked) asked.emplace(client_, CallOptions{.cancellation = cancellation});
      const auto next = std::chrono::steady_clock::now() + interval;
      const bool answered = asked->WaitUntil(next);
      Update([&] {
        state_.Tick();
        if (answered) std::exchange(asked, std::nullopt)->CopyTo(state_);
        if (watch.WaitFor({})) state_.snapshot_trouble = watch.Wait().message();
      });
      std::condition_variable_any().wait_until(lock, stop, next, [] { return false; });
    }
  }

  ftxui::Element Draw() {
    const std::scoped_lock lock(mutex_);
    drawing_ = true;
    const ftxui::Dimensions size = ftxui::Terminal::Size();
    TopLayout layout{size.dimx, 0, WantsColor(stdout)};
    ftxui::Element header = DrawHeader(state_, layout);
    ftxui::Element body = DrawBody(state_, layout);
    header->ComputeRequirement();
    body->ComputeRequirement();
    page_ = std::max(1, size.dimy - header->requirement().min_y - 1);
    // The histories get the rows that are left, and the frames go before any job does.
    const int spare_rows =
        (page_ - body->requirement().min_y) / std::max(1, state_.snapshot.devices_size());
    layout.history_rows =
        body->requirement().min_y <= page_ ? std::optional(std::min(spare_rows, 4)) : std::nullopt;
    body = DrawBody(state_, layout);
    body->ComputeRequirement();
    const int hidden = std::max(0, body->requirement().min_y - page_);
    scroll_ = std::clamp(scroll_, 0, hidden);
    return ftxui::vbox({
        std::move(header),
        std::move(body) | ftxui::focusPosition(0, scroll_ + (page_ - 1) / 2) | ftxui::yframe |
            ftxui::flex,
        ftxui::text(WithoutControls(
            std::format(" q quits; {}s sorts (by {}); u picks a user ({})",
                        hidden > 0 ? "the arrows scroll; " : "", state_.selection.order,
                        state_.selection.user.empty() ? "all" : state_.selection.user))) |
            ftxui::dim,
    });
  }

  bool OnKey(const ftxui::Event& event) {
    using ftxui::Event;
    if (event == Event::q || event == Event::Escape || event == Event::CtrlC) {
      const std::scoped_lock lock(mutex_);
      drawing_ = false;
      screen_.Exit();
    }
    if (event == Event::s || event == Event::u) {
      const std::scoped_lock lock(mutex_);
      const auto& orders = JobSelection::kOrders;
      const size_t order = std::ranges::find(orders, state_.selection.order) - orders.begin();
      if (event == Event::s) state_.selection.order = orders.at((order + 1) % orders.size());
      if (event == Event::u) state_.selection.user = NextUser(state_);
    }
    if (event == Event::ArrowDown || event == Event::j) ++scroll_;
    if (event == Event::ArrowUp || event == Event::k) --scroll_;
    if (event == Event::PageDown) scroll_ += page_;
    if (event == Event::PageUp) scroll_ -= page_;
    return event != Event::CtrlZ;
  }

  Client client_;
  ftxui::ScreenInteractive screen_ = ftxui::ScreenInteractive::Fullscreen();
  int scroll_ = 0;
  int page_ = 1;

  // Guards the two below.
  std::mutex mutex_;
  TopState state_;
  bool drawing_ = false;
};

absl::Status ShowTop(Invocation& cli, const TopArguments& arguments) {
  if (cli.json())
    return absl::InvalidArgumentError(
        "top is for people. 'gpukeeper watch --json' streams the same for programs.");
  if (arguments.interval < std::chrono::milliseconds(100) ||
      arguments.interval > std::chrono::hours(1))
    return absl::InvalidArgumentError("--interval must be from 100ms to 1h.");
  ABSL_ASSIGN_OR_RETURN(TopState state, ReadOnce(cli));
  state.selection = arguments.selection;
  if (!arguments.once && IsTerminal(stdout) && isatty(STDIN_FILENO) != 0)
    return Top(cli.client(), std::move(state)).Run(arguments.interval);
  PrintFrame(state);
  return Trouble(state.snapshot.node());
}

}  // namespace

void AddTopCommand(const Command& program) {
  const auto arguments = std::make_shared<TopArguments>();
  const Command top =
      program.Add("top", "A live view of each GPU's memory, the jobs and the queue",
                  {"top", "top --interval 5s --sort memory --user ann", "top --once"},
                  [arguments](Invocation& cli) { return ShowTop(cli, *arguments); });
  top.Duration(
      "--interval",
      [arguments](std::chrono::milliseconds interval) { arguments->interval = interval; },
      "For each column of the history, and the process list (default 1s)");
  top.app()
      .add_option("--sort", arguments->selection.order, "The order of the jobs (default gpu)")
      ->type_name("gpu|memory|user|idle")
      ->transform(CLI::IsMember(std::vector<std::string>(JobSelection::kOrders.begin(),
                                                         JobSelection::kOrders.end()),
                                CLI::ignore_case)
                      .description(""));
  top.app()
      .add_option("-u,--user", arguments->selection.user, "Show only this user's jobs and requests")
      ->type_name("NAME");
  top.app().add_flag("--once", arguments->once, "Print one frame, as without a terminal");
}

}  // namespace gpukeeper::cli
