#include "integrations/kubernetes/extender/pod_requeuer.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "integrations/kubernetes/api/pause.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr std::chrono::seconds kMaxPause{60};
constexpr size_t kMaxRequeuesPerRound = 100;

}  // namespace

PodRequeuer::PodRequeuer(const KubeApi& api, const Informer<Pod>& pods, Scorer& scorer,
                         PodQueue& queue)
    : api_(&api),
      pods_(&pods),
      scorer_(&scorer),
      queue_(&queue),
      thread_([this](const std::stop_token& stop) {
        for (; !stop.stop_requested(); Pause(std::chrono::seconds(1), stop)) Round(stop);
      }) {}

void PodRequeuer::NoteRefusal(const Pod& pod, const std::vector<std::string>& offered) {
  Names sorted = offered;
  std::ranges::sort(sorted);
  const std::scoped_lock lock(mutex_);
  if (!last_offered_ || *last_offered_ != sorted)
    last_offered_ = std::make_shared<const Names>(std::move(sorted));
  waiters_[pod.uid] = {last_offered_};
}

void PodRequeuer::Round(const std::stop_token& stop) {
  std::vector<Informer<Pod>::Pointer> pending = pods_->All();
  std::erase_if(pending, [](const auto& pod) { return !pod->waits() || !pod->asks(); });
  UpdateQueue(pending, stop);

  std::unique_lock lock(mutex_);
  std::erase_if(waiters_, [&](const auto& entry) {
    const auto pod = pods_->Find(entry.first);
    return !pod || !pod->waits();
  });
  std::map<std::tuple<std::shared_ptr<const Names>, uint64_t, uint32_t, int32_t, bool>, bool> fits;
  size_t nudges = 0;
  for (const auto& pod : pending) {
    // A new one is the scheduler's to try first.
    const Waiter waiter =
        waiters_.try_emplace(pod->uid, nullptr, Clock::now() + Waiter().pause).first->second;
    if (Clock::now() < waiter.next_requeue) continue;
    if (stop.stop_requested() || nudges == kMaxRequeuesPerRound) return;
    // Only the scheduler can say which nodes a pod could wait for.
    if (waiter.offered && queue_->GrantedNode(pod->uid).empty()) {
      lock.unlock();
      const Demand demand = pod->request->demand;
      const auto [known, is_new] =
          fits.try_emplace({waiter.offered, demand.size_bytes, demand.device_count, demand.priority,
                            demand.holder_allows_suspend});
      if (is_new) known->second = !scorer_->Filter(*pod, *waiter.offered).fitting.empty();
      lock.lock();
      if (!known->second) continue;
    }
    waiters_[pod->uid].next_requeue = Clock::now() + waiter.pause;
    waiters_[pod->uid].pause = std::min(2 * waiter.pause, kMaxPause);
    ++nudges;
    lock.unlock();
    Requeue(*pod);
    lock.lock();
  }
}

void PodRequeuer::UpdateQueue(const std::vector<Informer<Pod>::Pointer>& pending,
                              const std::stop_token& stop) {
  std::vector<PodQueue::Refused> refused;
  std::unique_lock lock(mutex_);
  for (const auto& pod : pending) {
    const auto waiter = waiters_.find(pod->uid);
    if (waiter != waiters_.end() && waiter->second.offered)
      refused.emplace_back(pod, waiter->second.offered);
  }
  lock.unlock();
  const std::set<std::string> unbound = queue_->Update(std::move(refused), stop);
  lock.lock();
  for (const std::string& uid : unbound) waiters_[uid].offered = nullptr;
}

// Through the status, which takes no right to change what a pod runs.
void PodRequeuer::Requeue(const Pod& pod) const {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  const absl::Status patched =
      api_->MergePatch(pod.path() + "/status",
                       std::format(R"({{"metadata": {{"annotations": {{"{}": "{:%FT%TZ}"}}}}}})",
                                   kRoomSeenAnnotation, now))
          .status();
  LOG_IF(WARNING, !patched.ok() && !absl::IsNotFound(patched))
      << "Cannot have pod " << pod.title() << " tried again. " << patched.message();
}

}  // namespace gpukeeper::kubernetes
