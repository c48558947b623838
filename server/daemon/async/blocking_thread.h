#ifndef GPUKEEPER_SERVER_DAEMON_ASYNC_BLOCKING_THREAD_H_
#define GPUKEEPER_SERVER_DAEMON_ASYNC_BLOCKING_THREAD_H_

#include <asio/post.hpp>
#include <deque>
#include <memory>
#include <type_traits>
#include <utility>

#include "core/base/task_thread.h"
#include "server/daemon/async/promise.h"

namespace gpukeeper {

// Runs calls that may block for good, off the loop. The loop must outlive them.
class BlockingThread {
 public:
  explicit BlockingThread(Loop& loop) : loop_(&loop) {}

  // `call` returns a Result, and owns all that it uses.
  template <typename Call>
  auto Run(Call call) {
    Promise<typename std::invoke_result_t<Call>::value_type> promise;
    unfinished_->push_back(Clock::now());
    thread_.Post([loop = loop_, unfinished = unfinished_, promise,
                  call = std::move(call)]() mutable {
      asio::post(*loop, [unfinished = std::move(unfinished), promise, result = call()]() mutable {
        unfinished->pop_front();
        promise.Resolve(std::move(result));
      });
    });
    return promise;
  }

  // Fails with kDeadlineExceeded once this call, or one before it, has taken `patience`. So no line
  // builds up behind one that is stuck.
  template <typename Call>
  asio::awaitable<std::invoke_result_t<Call>> RunWithin(Clock::duration patience, Call call) {
    if (delay() >= patience) co_return FailWithDeadline();
    const auto promise = Run(std::move(call));
    co_return co_await promise.Wait(Clock::now() + patience);
  }

  // For work that nobody waits for. Thread-safe.
  void Post(TaskThread::Task task) { thread_.Post(std::move(task)); }

  bool idle() const { return unfinished_->empty(); }

  // How long the oldest unfinished call has waited.
  Clock::duration delay() const {
    return idle() ? Clock::duration::zero() : Clock::now() - unfinished_->front();
  }

 private:
  Loop* loop_;
  std::shared_ptr<std::deque<Clock::time_point>> unfinished_ =
      std::make_shared<std::deque<Clock::time_point>>();
  TaskThread thread_{TaskThread::OnDestruction::kDetach};
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ASYNC_BLOCKING_THREAD_H_
