#include "gpukeeper/cancellation.h"

#include <mutex>
#include <vector>

namespace gpukeeper {

struct Cancellation::State {
  std::mutex mutex;
  bool cancelled = false;
  std::vector<std::weak_ptr<std::function<void()>>> callbacks;
};

Cancellation::Cancellation() : state_(std::make_shared<State>()) {}

void Cancellation::Cancel() const {
  std::unique_lock lock(state_->mutex);
  state_->cancelled = true;
  const auto callbacks = std::move(state_->callbacks);
  lock.unlock();
  for (const auto& callback : callbacks) {
    if (const auto wanted = callback.lock()) (*wanted)();
  }
}

bool Cancellation::cancelled() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->cancelled;
}

std::shared_ptr<void> Cancellation::OnCancel(std::function<void()> callback) const {
  auto kept = std::make_shared<std::function<void()>>(std::move(callback));
  std::unique_lock lock(state_->mutex);
  if (state_->cancelled) {
    lock.unlock();
    (*kept)();
    return nullptr;
  }
  std::erase_if(state_->callbacks, [](const auto& old) { return old.expired(); });
  state_->callbacks.push_back(kept);
  return kept;
}

}  // namespace gpukeeper
