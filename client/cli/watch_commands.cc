#include <format>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "client/cli/command.h"
#include "client/cli/device_text.h"
#include "client/cli/gpu_choice.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

struct Arguments {
  std::string gpu;
  std::vector<std::string> kinds;
  std::optional<std::chrono::milliseconds> interval;
  std::optional<uint64_t> count;
  bool follow = false;
  bool only_new = false;
};

// By a device's name.
using Labels = std::map<std::string, std::string>;

void Warn(const std::string& text) {
  std::cerr << Render({"gpukeeper: " + text, Color::kYellow}, stderr) << '\n';
}

// Runs a watch until `show` returns false. A daemon that was never reached is an error; one that
// goes away is waited for.
template <typename Response>
absl::Status Follow(
    const std::function<Watch(const Observer<Response>&, const CallOptions&)>& start,
    const std::function<bool(const Response&)>& show) {
  const Cancellation stop;
  absl::Status failure;
  enum class Link { kNever, kUp, kDown } link = Link::kNever;
  const auto on_message = [&](const Response& response) {
    if (std::exchange(link, Link::kUp) == Link::kDown) Warn("Connected again.");
    const bool more = show(response);
    if (!Out().flush() || !more) stop.Cancel();
  };
  const auto on_interruption = [&](const absl::Status& why) {
    if (link == Link::kNever) {
      failure = why;
      stop.Cancel();
    } else if (std::exchange(link, Link::kDown) == Link::kUp) {
      Warn(std::string(why.message()) + " Trying again.");
    }
  };
  const absl::Status ended = start({on_message, on_interruption}, {.cancellation = stop}).Wait();
  return stop.cancelled() ? failure : ended;
}

std::string LineOf(const v1::Device& device) {
  const v1::MemoryInfo& memory = device.memory();
  return Render(
             std::format("GPU {}  used {:>10}  available {:>10}  processes {:>2}  busy {:>4}  ",
                         LabelOf(device), BytesIf(memory.has_used_bytes(), memory.used_bytes()),
                         BytesIf(memory.has_available_bytes(), memory.available_bytes()),
                         device.has_process_count() ? std::to_string(device.process_count()) : "-",
                         UtilizationOf(device)),
             stdout) +
         Render(SummaryOf(device.health()), stdout);
}

// Prints each line that differs from the last for its device.
void PrintChanges(const v1::WatchDevicesResponse& snapshot,
                  std::map<std::string, std::string>& last) {
  std::map<std::string, std::string> lines;
  const auto print = [&](const std::string& name, const std::string& line) {
    if (last[name] != line) Out() << TimeOf(snapshot.time()) << "  " << line << '\n';
    lines[name] = line;
  };
  if (snapshot.node().has_error())
    print("", Render({snapshot.node().error().message(), Color::kRed}, stdout));
  for (const v1::Device& device : snapshot.devices()) print(device.name(), LineOf(device));
  last = std::move(lines);
}

absl::Status WatchDevices(Invocation& cli, const Arguments& arguments) {
  if (arguments.count == 0) return absl::InvalidArgumentError("--count must be above 0.");
  v1::WatchDevicesRequest request;
  if (arguments.interval)
    *request.mutable_interval() =
        google::protobuf::util::TimeUtil::MillisecondsToDuration(arguments.interval->count());
  std::map<std::string, std::string> last;
  uint64_t shown = 0;
  return Follow<v1::WatchDevicesResponse>(
      [&](const auto& observer, const auto& options) {
        return cli.client().WatchDevices(request, observer, options);
      },
      [&](const v1::WatchDevicesResponse& snapshot) {
        if (cli.json()) {
          Out() << ToJson(snapshot, /*one_line=*/true) << '\n';
        } else {
          PrintChanges(snapshot, last);
        }
        return ++shown != arguments.count;
      });
}

std::string WordFor(int kind) {
  return absl::StrReplaceAll(InWords(v1::Event::Kind_Name(kind)), {{" ", "-"}});
}

std::map<std::string, v1::Event::Kind> KindsByWord() {
  std::map<std::string, v1::Event::Kind> kinds;
  for (int kind = 1; kind <= v1::Event::Kind_MAX; ++kind)
    kinds[WordFor(kind)] = static_cast<v1::Event::Kind>(kind);
  return kinds;
}

void PrintEvent(const v1::Event& event, const Labels& labels) {
  const auto known = labels.find(event.device());
  const std::string gpu =
      known != labels.end() ? known->second : IdOf(event.device()).substr(0, kShortUuidLength);
  const bool bad = event.xid().is_fault() || event.has_error() ||
                   (event.has_health() && !event.health().schedulable());
  Out() << TimeOf(event.time())
        << Render(std::format("  {:<6} {:<21}  ", gpu.empty() ? "node" : "GPU " + gpu,
                              WordFor(event.kind())),
                  stdout)
        << Render({event.message(), bad ? Color::kRed : Color::kPlain}, stdout) << '\n';
}

template <typename Request>
absl::StatusOr<Request> EventRequest(Invocation& cli, const Arguments& arguments) {
  Request request;
  if (!arguments.gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(*request.mutable_device(), cli.FindGpu(arguments.gpu));
  }
  for (const std::string& word : arguments.kinds) request.add_kinds(KindsByWord().at(word));
  return request;
}

absl::Status ListEvents(Invocation& cli, const Arguments& arguments, const Labels& labels) {
  ABSL_ASSIGN_OR_RETURN(auto request, EventRequest<v1::ListEventsRequest>(cli, arguments));
  // More than the daemon keeps, so that a storm cannot keep this going.
  constexpr int kMostPages = 64;
  v1::ListEventsResponse all;
  for (int page = 0; page == 0 || (all.has_more() && page < kMostPages); ++page) {
    ABSL_ASSIGN_OR_RETURN(const auto more,
                          Invocation::Await(cli.client().AsyncListEvents(request)));
    all.MergeFrom(more);
    all.set_has_more(more.has_more());
    request.set_cursor(more.cursor());
  }
  if (std::cmp_less(arguments.count.value_or(UINT64_MAX), all.events_size()))
    all.mutable_events()->DeleteSubrange(0, all.events_size() - static_cast<int>(*arguments.count));
  cli.Print(all, [&] {
    for (const v1::Event& event : all.events()) PrintEvent(event, labels);
    if (all.events().empty()) Out() << "No such event since the daemon started.\n";
  });
  return absl::OkStatus();
}

absl::Status ShowEvents(Invocation& cli, const Arguments& arguments) {
  if (arguments.count == 0) return absl::InvalidArgumentError("--count must be above 0.");
  Labels labels;
  for (const v1::Device& device : cli.Devices().value_or(std::vector<v1::Device>()))
    labels[device.name()] = LabelOf(device);
  if (!arguments.follow) return ListEvents(cli, arguments, labels);

  ABSL_ASSIGN_OR_RETURN(auto request, EventRequest<v1::WatchEventsRequest>(cli, arguments));
  if (arguments.only_new) request.set_cursor("now");
  uint64_t shown = 0;
  return Follow<v1::WatchEventsResponse>(
      [&](const auto& observer, const auto& options) {
        return cli.client().WatchEvents(request, observer, options);
      },
      [&](const v1::WatchEventsResponse& page) {
        if (page.missed()) Warn("Some events may have been missed.");
        return std::ranges::all_of(page.events(), [&](const v1::Event& event) {
          if (cli.json()) {
            Out() << ToJson(event, /*one_line=*/true) << '\n';
          } else {
            PrintEvent(event, labels);
          }
          return ++shown != arguments.count;
        });
      });
}

}  // namespace

void AddWatchCommands(const Command& program) {
  const auto arguments = std::make_shared<Arguments>();
  const auto set_count = [arguments](uint64_t count) { arguments->count = count; };

  const Command watch = program.Add(
      "watch", "Print a line whenever a GPU changes. With --json, each snapshot on a line",
      {"watch --count 1", "watch --interval 20ms --json --count 1"},
      [arguments](Invocation& cli) { return WatchDevices(cli, *arguments); });
  watch.Duration(
      "--interval",
      [arguments](std::chrono::milliseconds interval) { arguments->interval = interval; },
      "The least time between two changes, from 20ms (default 100ms)");
  watch.Count("--count", set_count, "Stop after this many snapshots. By default, at Ctrl-C");

  const Command events = program.Add(
      "events", "Show XIDs, health changes, processes and changes made through the API",
      {"events", "events --gpu 0 --kind xid,health-changed", "events --follow --count 1"},
      [arguments](Invocation& cli) { return ShowEvents(cli, *arguments); });
  events.OnGpu(arguments->gpu).app().alias("event");
  events.app()
      .add_option("--kind", arguments->kinds, "Only these kinds, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("KIND")
      ->transform(CLI::IsMember(KindsByWord(), CLI::ignore_case));
  CLI::Option* follow = events.app().add_flag("-f,--follow", arguments->follow,
                                              "Go on as they happen. With --json, each on a line");
  events.app().add_flag("--new", arguments->only_new, "Leave out those so far")->needs(follow);
  events.Count("--count", set_count,
               "Show only the last so many, or with --follow stop after them");
}

}  // namespace gpukeeper::cli
