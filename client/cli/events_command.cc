#include <algorithm>
#include <format>
#include <map>

#include "client/cli/choices.h"
#include "client/cli/follow.h"
#include "client/cli/gpu_choice.h"

namespace gpukeeper::cli {
namespace {

struct EventsArguments {
  std::string gpu;
  std::vector<std::string> kinds;
  std::optional<uint64_t> count;
  bool follow = false;
  bool only_new = false;
};

// By a device's name.
using Labels = std::map<std::string, std::string>;

void PrintEvent(const v1::Event& event, const Labels& labels) {
  const auto known = labels.find(event.device());
  const std::string gpu =
      known != labels.end() ? known->second : IdOf(event.device()).substr(0, kShortUuidLength);
  const bool bad = event.xid().is_fault() || event.has_error() ||
                   (event.has_health() && !event.health().schedulable());
  Out() << TimeOf(event.time())
        << Render(std::format("  {:<6} {:<21}  ", gpu.empty() ? "node" : "GPU " + gpu,
                              AsTyped(v1::Event::Kind_Name(event.kind()))),
                  stdout)
        << Render({event.message(), bad ? Color::kRed : Color::kPlain}, stdout) << '\n';
}

template <typename Request>
absl::StatusOr<Request> EventRequest(Invocation& cli, const EventsArguments& arguments) {
  Request request;
  if (!arguments.gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(*request.mutable_device(), cli.FindGpu(arguments.gpu));
  }
  for (const std::string& word : arguments.kinds)
    request.add_kinds(
        static_cast<v1::Event::Kind>(Choices(*v1::Event::Kind_descriptor()).at(word)));
  return request;
}

absl::Status ListEvents(Invocation& cli, const EventsArguments& arguments, const Labels& labels) {
  ABSL_ASSIGN_OR_RETURN(auto request, EventRequest<v1::ListEventsRequest>(cli, arguments));
  // More than the daemon keeps, so that a storm cannot keep this going.
  constexpr int kMaxPages = 64;
  v1::ListEventsResponse all;
  for (int page = 0; page == 0 || (all.has_more() && page < kMaxPages); ++page) {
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

absl::Status ShowEvents(Invocation& cli, const EventsArguments& arguments) {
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

void AddEventsCommand(const Command& program) {
  const auto arguments = std::make_shared<EventsArguments>();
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
      ->transform(CLI::IsMember(Choices(*v1::Event::Kind_descriptor())))
      ->transform([](const std::string& text) { return AsTyped(text); });
  CLI::Option* follow = events.app().add_flag("-f,--follow", arguments->follow,
                                              "Go on as they happen. With --json, each on a line");
  events.app().add_flag("--new", arguments->only_new, "Leave out those so far")->needs(follow);
  events.Count(
      "--count", [arguments](uint64_t count) { arguments->count = count; },
      "Show only the last so many, or with --follow stop after them");
}

}  // namespace gpukeeper::cli
