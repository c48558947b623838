#include "client/cli/top_view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <ranges>

#include "client/cli/device_text.h"
#include "client/cli/gpu_choice.h"
#include "client/cli/lease_text.h"
#include "client/cli/value_text.h"
#include "common/text.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

using ftxui::Element;
using ftxui::Elements;

constexpr size_t kMaxHistory = 512;

// All text from the daemon passes through here.
Element Text(const Cell& cell, const TopLayout& layout) {
  Element text = ftxui::text(WithoutControls(cell.text));
  switch (layout.color ? cell.color : Color::kPlain) {
    case Color::kPlain:
      break;
    case Color::kBold:
      return text | ftxui::bold;
    case Color::kRed:
      return text | ftxui::color(ftxui::Color::Red);
    case Color::kGreen:
      return text | ftxui::color(ftxui::Color::Green);
    case Color::kYellow:
      return text | ftxui::color(ftxui::Color::Yellow);
  }
  return text;
}

std::optional<double> UsedShare(const v1::Device& device) {
  const uint64_t usable = device.memory().used_bytes() + device.memory().free_bytes();
  if (usable == 0) return std::nullopt;
  return static_cast<double>(device.memory().used_bytes()) / static_cast<double>(usable);
}

std::string Repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

struct MemoryPart {
  const char* name;
  const char* glyph;
  Color color;
  uint64_t bytes;
};
using MemoryParts = std::array<MemoryPart, 4>;

// They add up to what the device can give. Memory that is only booked counts as held.
MemoryParts PartsOf(const v1::Device& device, const TopState& state) {
  const v1::MemoryInfo& memory = device.memory();
  uint64_t held = 0;
  uint64_t cached = 0;
  for (const v1::DeviceUsage& usage : state.processes.devices()) {
    if (usage.device() != device.name()) continue;
    for (const v1::DeviceUsage::Hold& hold : usage.holds()) held += hold.held_bytes();
  }
  for (const v1::Process& process : state.processes.processes()) {
    for (const v1::ProcessDevice& its : process.devices())
      cached += its.device() == device.name() ? its.reclaimable_bytes() : 0;
  }
  // The two readings are not of one moment.
  held = std::min(held, memory.used_bytes());
  cached = std::min(cached, memory.used_bytes() - held);
  const uint64_t available = std::min(memory.available_bytes(), memory.free_bytes());
  return {{{"used", "█", Color::kGreen, memory.used_bytes() - held - cached},
           {"cached", "▓", Color::kYellow, cached},
           {"held", "▒", Color::kPlain, held + memory.free_bytes() - available},
           {"available", "░", Color::kPlain, available}}};
}

Element DrawBar(const MemoryParts& parts, int width, const TopLayout& layout) {
  double total = 0;
  for (const MemoryPart& part : parts) total += static_cast<double>(part.bytes);
  Elements segments;
  double sum = 0;
  int drawn = 0;
  for (const MemoryPart& part : parts) {
    sum += static_cast<double>(part.bytes);
    const int end = static_cast<int>(std::ceil(sum / total * width));
    segments.push_back(
        Text({Repeated(part.glyph, end - std::exchange(drawn, end)), part.color}, layout));
  }
  return ftxui::hbox(std::move(segments));
}

// In place of the bar, for a device without figures.
Element DrawTrouble(const v1::Device& device, const TopLayout& layout) {
  if (!device.has_error())
    return Text(device.mig_enabled() ? "Split by MIG." : "No memory figures.", layout);
  const std::chrono::seconds age(device.reading_age().seconds());
  return Text({(device.has_reading_age() ? "Last read " + FormatDuration(age) + " ago. " : "") +
                   device.error().message(),
               Color::kRed},
              layout);
}

Elements DrawMemory(const v1::Device& device, const TopState& state, const TopLayout& layout) {
  constexpr int kBesideTheBar = 32;
  const std::optional<double> share = UsedShare(device);
  if (!share) return {DrawTrouble(device, layout)};
  const v1::MemoryInfo& memory = device.memory();
  const MemoryParts parts = PartsOf(device, state);
  Elements legend;
  for (const MemoryPart& part : parts) {
    legend.push_back(Text({part.glyph, part.color}, layout));
    legend.push_back(Text(std::format(" {} {}  ", FormatBytes(part.bytes), part.name), layout));
  }
  return {
      ftxui::hbox({
          DrawBar(parts, std::max(4, layout.columns - kBesideTheBar), layout),
          ftxui::filler(),
          Text(std::format("{} of {} {:3.0f}%", FormatBytes(memory.used_bytes()),
                           FormatBytes(memory.used_bytes() + memory.free_bytes()), 100 * *share),
               layout),
      }),
      ftxui::hbox(std::move(legend)) | ftxui::xframe};
}

Elements DrawDeviceLines(const TopState& state, const TopLayout& layout) {
  constexpr int kBesideTheBar = 56;
  const int width = std::max(4, layout.columns - kBesideTheBar);
  Elements lines = {
      Text({std::format(" GPU {:{}}  █ USED ▓ CACHED ▒ HELD ░ AVAIL BUSY HEALTH", "GiB", width),
            Color::kBold},
           layout) |
      ftxui::xframe};
  for (const v1::Device& device : state.snapshot.devices()) {
    Elements cells = {Text(std::format(" {:>3} ", LabelOf(device)), layout)};
    if (UsedShare(device)) {
      const MemoryParts parts = PartsOf(device, state);
      cells.push_back(DrawBar(parts, width, layout));
      cells.push_back(Text(std::format("{:>8}{:>9}{:>7}{:>8}{:>5} ", ShortSize(parts[0].bytes),
                                       ShortSize(parts[1].bytes), ShortSize(parts[2].bytes),
                                       ShortSize(parts[3].bytes), UtilizationOf(device)),
                           layout));
      cells.push_back(Text(SummaryOf(device.health()), layout));
    } else {
      cells.push_back(DrawTrouble(device, layout));
    }
    lines.push_back(ftxui::hbox(std::move(cells)) | ftxui::xframe);
  }
  return lines;
}

// The newest is on the right.
Elements DrawHistory(const std::deque<std::optional<double>>& history, int height,
                     const TopLayout& layout) {
  constexpr std::array kEighths = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const size_t width = std::max(0, layout.columns - 2);
  const size_t shown = std::min(width, history.size());
  Elements rows;
  for (int row = height - 1; row >= 0; --row) {
    std::string line(width - shown, ' ');
    for (const std::optional<double>& share : history | std::views::drop(history.size() - shown)) {
      const int eighths =
          share ? std::max(1, static_cast<int>(std::lround(*share * 8 * height))) : 0;
      line += kEighths.at(std::clamp(eighths - 8 * row, 0, 8));
    }
    rows.push_back(layout.color ? ftxui::text(line) | ftxui::color(ftxui::Color::Cyan)
                                : ftxui::text(line));
  }
  return rows;
}

Element DrawDevice(const v1::Device& device, const TopState& state, const TopLayout& layout) {
  Elements title = {Text({std::format(" GPU {} ", LabelOf(device)), Color::kBold}, layout),
                    Text(std::format(" {}  ", device.model()), layout),
                    Text(SummaryOf(device.health()), layout)};
  title.push_back(Text(device.has_telemetry()
                           ? std::format("  busy {}  {}  {} ", UtilizationOf(device),
                                         TemperatureOf(device), PowerOf(device))
                           : " ",
                       layout));
  Elements rows = DrawMemory(device, state, layout);
  if (const auto history = state.history.find(device.name());
      history != state.history.end() && !device.mig_enabled())
    rows.append_range(DrawHistory(history->second, layout.history_rows.value_or(0), layout));
  return ftxui::window(ftxui::hbox(std::move(title)), ftxui::vbox(std::move(rows)));
}

Element DrawTable(const std::vector<std::string>& headings, const std::vector<Row>& rows,
                  const TopLayout& layout) {
  Elements lines;
  for (const Row& row : AlignTable(headings, rows)) {
    Elements cells;
    for (const Cell& cell : row) cells.push_back(Text({" " + cell.text + " ", cell.color}, layout));
    // Cut at the edge, rather than squeezed.
    lines.push_back(ftxui::hbox(std::move(cells)) | ftxui::xframe);
  }
  return ftxui::vbox(std::move(lines));
}

Elements DrawJobs(const TopState& state, const TopLayout& layout) {
  const auto label = [&](const std::string& name) {
    const auto device = std::ranges::find(state.snapshot.devices(), name, &v1::Device::name);
    return device == state.snapshot.devices().end() ? IdOf(name) : LabelOf(*device);
  };
  const std::string& user = state.selection.user;
  const std::vector<Row> jobs = JobRows(state.processes, state.leases, state.selection, label);
  Elements tables = {jobs.empty() ? Text(std::format(" No process {}uses a GPU.",
                                                     user.empty() ? "" : "of " + user + " "),
                                         layout)
                                  : DrawTable(JobHeadings(), jobs, layout)};
  if (!state.processes_trouble.empty()) {
    if (jobs.empty()) tables.clear();
    tables.insert(tables.begin(), Text({state.processes_trouble, Color::kYellow}, layout));
  }
  v1::ListLeasesResponse waiting = state.leases;
  google::protobuf::erase_if(*waiting.mutable_leases(), [&](const v1::Lease& lease) {
    return !user.empty() && lease.owner() != user;
  });
  google::protobuf::erase_if(*waiting.mutable_waits(), [&](const v1::Wait& wait) {
    return !user.empty() && wait.owner() != user;
  });
  if (const std::vector<Row> queue = QueueRows(waiting, label); !queue.empty())
    tables.push_back(DrawTable(QueueHeadings(), queue, layout));
  return tables;
}

}  // namespace

void TopState::Tick() {
  if (!snapshot.devices().empty()) {
    std::erase_if(history, [&](const auto& entry) {
      return !std::ranges::contains(snapshot.devices(), entry.first, &v1::Device::name);
    });
  }
  for (const v1::Device& device : snapshot.devices()) {
    std::deque<std::optional<double>>& shares = history[device.name()];
    shares.push_back(snapshot_trouble.empty() ? UsedShare(device) : std::nullopt);
    if (shares.size() > kMaxHistory) shares.pop_front();
  }
}

Element DrawHeader(const TopState& state, const TopLayout& layout) {
  const v1::Node& node = state.snapshot.node();
  Elements lines = {ftxui::hbox({
      Text({" " + (node.kubernetes_name().empty() ? node.hostname() : node.kubernetes_name()),
            Color::kBold},
           layout),
      Text(std::format("  driver {}  CUDA {}{}", OrDash(node.driver_version()),
                       OrDash(node.cuda_version()), node.simulated() ? "  simulated" : ""),
           layout),
  })};
  if (!state.snapshot_trouble.empty())
    lines.push_back(Text({" Out of date. " + state.snapshot_trouble, Color::kRed}, layout));
  if (node.has_error()) lines.push_back(Text({" " + node.error().message(), Color::kRed}, layout));
  return ftxui::vbox(std::move(lines));
}

Element DrawBody(const TopState& state, const TopLayout& layout) {
  Elements parts;
  if (state.snapshot.devices().empty()) return ftxui::vbox(std::move(parts));
  if (layout.history_rows) {
    for (const v1::Device& device : state.snapshot.devices())
      parts.push_back(DrawDevice(device, state, layout));
  } else {
    parts = DrawDeviceLines(state, layout);
  }
  parts.append_range(DrawJobs(state, layout));
  return ftxui::vbox(std::move(parts));
}

}  // namespace gpukeeper::cli
