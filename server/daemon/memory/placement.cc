#include "server/daemon/memory/placement.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <vector>

namespace gpukeeper {
namespace {

// Less is better, field by field.
struct Cost {
  size_t suspensions = 0;
  std::optional<int32_t> victim_priority;
  size_t disturbed_devices = 0;
  int64_t negated_links = 0;
  uint64_t taken_bytes = 0;
  int64_t spare_bytes = 0;

  auto operator<=>(const Cost&) const = default;
};

struct Choice {
  Cost cost;
  std::set<size_t> positions;

  auto operator<=>(const Choice&) const = default;
};

Choice With(Choice choice, const std::vector<Placement>& options, size_t position) {
  const Placement& added = options[position];
  choice.cost.suspensions += added.suspensions;
  choice.cost.victim_priority = std::max(choice.cost.victim_priority, added.victim_priority);
  choice.cost.disturbed_devices += added.taken_bytes > 0 ? 1 : 0;
  choice.cost.taken_bytes += added.taken_bytes;
  choice.cost.spare_bytes += added.spare_bytes;
  for (const size_t other : choice.positions) {
    const auto links = added.nvlinks.find(options[other].gpu);
    if (links != added.nvlinks.end()) choice.cost.negated_links -= links->second;
  }
  choice.positions.insert(position);
  return choice;
}

Choice Extended(const Choice& choice, const std::vector<Placement>& options) {
  std::set<Choice> extensions;
  for (size_t position = 0; position < options.size(); ++position) {
    if (!choice.positions.contains(position)) extensions.insert(With(choice, options, position));
  }
  return *extensions.begin();
}

}  // namespace

std::vector<size_t> ChoosePlacements(const std::vector<Placement>& options, size_t count) {
  std::set<Choice> choices;
  for (size_t first = 0; first < options.size(); ++first) {
    Choice choice = With({}, options, first);
    while (choice.positions.size() < count) choice = Extended(choice, options);
    choices.insert(choice);
  }
  return choices.begin()->positions | std::ranges::to<std::vector>();
}

}  // namespace gpukeeper
