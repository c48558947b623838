#include "integrations/kubernetes/extender/work_queue.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

namespace gpukeeper::kubernetes {
namespace {

// A wait until time_point::max() may overflow.
constexpr std::chrono::seconds kMaxWait{30};

}  // namespace

void WorkQueue::Schedule(const std::string& node, Clock::time_point time) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = times_.try_emplace(node, time);
  if (!is_new && entry->second <= time) return;
  by_time_.erase({std::exchange(entry->second, time), node});
  by_time_.emplace(time, node);
  changed_.notify_all();
}

std::string WorkQueue::Take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto next = [&] {
    return std::ranges::find_if(by_time_,
                                [&](const auto& entry) { return !taken_.contains(entry.second); });
  };
  const auto next_time = [&] {
    return next() == by_time_.end() ? Clock::time_point::max() : next()->first;
  };
  while (!stop.stop_requested()) {
    const Clock::time_point time = next_time();
    if (time <= Clock::now()) {
      std::string node = by_time_.extract(next()).value().second;
      times_.erase(node);
      taken_.insert(node);
      return node;
    }
    changed_.wait_until(lock, stop, std::min(time, Clock::now() + kMaxWait),
                        [&] { return next_time() < time; });
  }
  return "";
}

void WorkQueue::Done(const std::string& node) {
  const std::scoped_lock lock(mutex_);
  taken_.erase(node);
  changed_.notify_all();
}

}  // namespace gpukeeper::kubernetes
