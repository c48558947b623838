#include "client/extender/rounds.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

namespace gpukeeper::extender {
namespace {

// A wait until time_point::max() may overflow.
constexpr std::chrono::seconds kLongestWait{30};

}  // namespace

void Rounds::Schedule(const std::string& node, Clock::time_point time) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = times_.try_emplace(node, time);
  if (!is_new && entry->second <= time) return;
  line_.erase({std::exchange(entry->second, time), node});
  line_.emplace(time, node);
  changed_.notify_all();
}

std::string Rounds::Take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto next = [&] {
    return std::ranges::find_if(line_,
                                [&](const auto& entry) { return !taken_.contains(entry.second); });
  };
  const auto next_time = [&] {
    return next() == line_.end() ? Clock::time_point::max() : next()->first;
  };
  while (!stop.stop_requested()) {
    const Clock::time_point time = next_time();
    if (time <= Clock::now()) {
      std::string node = line_.extract(next()).value().second;
      times_.erase(node);
      taken_.insert(node);
      return node;
    }
    changed_.wait_until(lock, stop, std::min(time, Clock::now() + kLongestWait),
                        [&] { return next_time() < time; });
  }
  return "";
}

void Rounds::Done(const std::string& node) {
  const std::scoped_lock lock(mutex_);
  taken_.erase(node);
  changed_.notify_all();
}

}  // namespace gpukeeper::extender
