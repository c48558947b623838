#ifndef GPUKEEPER_CORE_BASE_TASK_THREAD_H_
#define GPUKEEPER_CORE_BASE_TASK_THREAD_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>

namespace gpukeeper {

// One thread that runs tasks in the order posted. Thread-safe.
class TaskThread {
 public:
  using Task = std::move_only_function<void()>;

  // What the destructor does. Either way, every posted task still runs.
  enum class OnDestruction {
    kWait,
    // For tasks that can block for good. They must own all that they use.
    kDetach,
  };

  explicit TaskThread(OnDestruction on_destruction = OnDestruction::kWait);
  TaskThread(const TaskThread&) = delete;
  TaskThread& operator=(const TaskThread&) = delete;
  ~TaskThread();

  void Post(Task task);

  // The future holds what `function` returns or throws.
  template <typename Function>
  std::future<std::invoke_result_t<Function>> Run(Function function) {
    std::packaged_task<std::invoke_result_t<Function>()> task(std::move(function));
    auto future = task.get_future();
    Post(std::move(task));
    return future;
  }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Task> tasks;
    bool closed = false;

    // Blocks for the next task. Null once closed and empty.
    Task Take();
  };

  OnDestruction on_destruction_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::thread thread_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_TASK_THREAD_H_
