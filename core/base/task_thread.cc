#include "core/base/task_thread.h"

namespace gpukeeper {

TaskThread::TaskThread(OnDestruction on_destruction)
    : on_destruction_(on_destruction), thread_([queue = queue_] {
        while (Task task = queue->Take()) task();
      }) {}

TaskThread::~TaskThread() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->closed = true;
  }
  queue_->changed.notify_one();
  if (on_destruction_ == OnDestruction::kWait) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void TaskThread::Post(Task task) {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
  }
  queue_->changed.notify_one();
}

TaskThread::Task TaskThread::Queue::Take() {
  std::unique_lock lock(mutex);
  changed.wait(lock, [this] { return closed || !tasks.empty(); });
  if (tasks.empty()) return nullptr;
  Task task = std::move(tasks.front());
  tasks.pop_front();
  return task;
}

}  // namespace gpukeeper
