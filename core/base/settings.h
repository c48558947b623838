#ifndef GPUKEEPER_CORE_BASE_SETTINGS_H_
#define GPUKEEPER_CORE_BASE_SETTINGS_H_

#include <cstdint>
#include <map>
#include <ranges>

#include "core/base/error.h"

namespace gpukeeper {

// Values by key. An absent key is left alone when applied, and unsupported when read.
template <typename Key>
using Settings = std::map<Key, uint64_t>;

// Applies every change through `target.Set`, or puts back the ones made and returns the error.
template <typename Target, typename Key>
Result<> ApplyAllOrNone(const Target& target, const Settings<Key>& changes) {
  Settings<Key> before;
  for (const Key key : changes | std::views::keys) {
    GK_ASSIGN(before[key], target.Get(key));
  }
  for (const auto& [key, value] : changes) {
    Result<> applied = target.Set(key, value);
    if (applied) continue;
    before.erase(before.find(key), before.end());
    for (const auto& [changed, old_value] : before | std::views::reverse) {
      if (const Result<> undone = target.Set(changed, old_value); !undone) {
        applied.error().message += " An earlier change stays in force. " + undone.error().message;
      }
    }
    return applied;
  }
  return {};
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_SETTINGS_H_
