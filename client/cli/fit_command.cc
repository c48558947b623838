#include "client/cli/fit_command.h"

#include <chrono>
#include <format>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/fleet_text.h"
#include "client/cli/gpu_choice.h"
#include "client/cli/terminal.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

struct Place {
  Fleet::NodePtr node;
  std::vector<const v1::Device*> devices;
  // Empty if it fits now.
  std::optional<uint64_t> reclaimed_bytes;
};

Place PlaceOf(const Fleet::NodePtr& node, const v1::BatchCreateLeasesResponse& plan) {
  Place place{node};
  for (const v1::Lease& lease : plan.leases()) {
    for (const v1::Device& device : node->state->devices()) {
      if (device.name() == lease.device()) place.devices.push_back(&device);
    }
    for (const v1::RoomStep& step : lease.room_steps())
      place.reclaimed_bytes = place.reclaimed_bytes.value_or(0) + step.freed_bytes();
  }
  return place;
}

// Returns why some node could not say.
absl::Status Survey(const std::vector<Fleet::NodePtr>& full, Demand demand,
                    std::vector<Place>& places) {
  const auto patience = std::chrono::seconds(5) + full.size() * std::chrono::milliseconds(10);
  const std::vector<ReclaimSurvey::Plan> plans = ReclaimSurvey().Ask(full, demand, patience);
  absl::Status unknown;
  for (const auto& [node, plan] : std::views::zip(full, plans)) {
    if (plan.ok()) places.push_back(PlaceOf(node, *plan));
    if (!absl::IsResourceExhausted(plan.status())) unknown.Update(About(*node, plan.status()));
  }
  return unknown;
}

void PrintPlaces(const std::vector<Place>& places) {
  std::vector<Row> rows;
  for (const Place& place : places) {
    const Cell when =
        place.reclaimed_bytes
            ? Cell("after reclaiming " + FormatBytes(*place.reclaimed_bytes), Color::kYellow)
            : Cell("now", Color::kGreen);
    for (const v1::Device* device : place.devices)
      rows.push_back({place.node->name(), LabelOf(*device),
                      FormatBytes(device->memory().available_bytes()), when});
  }
  if (!rows.empty()) PrintTable({"NODE", ">GPU", ">AVAILABLE", "FITS"}, rows);
}

void PrintPlacesAsJson(const std::vector<Place>& places) {
  std::vector<std::string> entries;
  for (const Place& place : places) {
    const std::string devices =
        absl::StrJoin(place.devices, ", ", [](std::string* out, const v1::Device* device) {
          *out += std::format(R"("{}")", device->name());
        });
    const std::string need = place.reclaimed_bytes ? std::format(R"(, "reclaimNeededBytes": "{}")",
                                                                 *place.reclaimed_bytes)
                                                   : "";
    entries.push_back(JsonOf(*place.node, absl::OkStatus(),
                             std::format(R"({{"devices": [{}]{}}})", devices, need)));
  }
  PrintJsonOfNodes(entries);
}

}  // namespace

absl::Status ShowFit(const std::vector<Fleet::NodePtr>& nodes, Demand demand, bool always_survey,
                     bool json) {
  std::vector<Place> places;
  std::vector<Fleet::NodePtr> full;
  std::vector<std::string> notes;
  for (const Fleet::NodePtr& node : nodes) {
    const Fit fit = FitOn(*node, demand);
    if (fit.verdict == Fit::Verdict::kFits) places.push_back({node, fit.devices});
    if (fit.verdict == Fit::Verdict::kNoRoom) full.push_back(node);
    if (!node->live()) notes.push_back(std::format("{} does not answer.", TitleOf(*node)));
  }
  if (places.empty() || always_survey) {
    if (const absl::Status unknown = Survey(full, demand, places); !unknown.ok())
      notes.push_back(
          std::format("Not all nodes said what they could reclaim. {}", unknown.message()));
  }
  if (json) {
    PrintPlacesAsJson(places);
  } else {
    PrintPlaces(places);
    for (const std::string& note : notes) Out() << Render({note, Color::kYellow}, stdout) << '\n';
  }
  if (!places.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kResourceExhausted,
                   std::format("No node is known to have room for {} on {} GPU{}.",
                               FormatBytes(demand.size_bytes), demand.device_count,
                               demand.device_count == 1 ? "" : "s"),
                   "OUT_OF_MEMORY");
}

}  // namespace gpukeeper::cli
