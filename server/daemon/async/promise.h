#ifndef GPUKEEPER_SERVER_DAEMON_ASYNC_PROMISE_H_
#define GPUKEEPER_SERVER_DAEMON_ASYNC_PROMISE_H_

#include <asio/co_spawn.hpp>
#include <asio/post.hpp>
#include <exception>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "server/daemon/async/event.h"

namespace gpukeeper {

// A result that any number of coroutines can wait for. Copies share it.
template <typename T = void>
class Promise {
 public:
  bool done() const { return state_->event.happened(); }

  // The first result counts.
  void Resolve(Result<T> result) const {
    if (done()) return;
    state_->result.emplace(std::move(result));
    state_->event.Set();
  }

  // Fails with kDeadlineExceeded if the deadline comes first.
  Async<T> Wait(Deadline deadline) const { return WaitFor(state_, deadline); }

 private:
  struct State {
    Event event;
    std::optional<Result<T>> result;
  };

  static Async<T> WaitFor(std::shared_ptr<State> state, Deadline deadline) {
    if (!co_await state->event.Wait(deadline)) co_return FailWithDeadline();
    co_return *state->result;
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Runs `work`, a function that returns an Async, to its end whether or not anyone waits. It
// begins on a later turn of the loop, and what it captures lives until it ends. Thread-safe.
template <typename Work>
auto Spawn(Loop& loop, Work work) {
  using Outcome = std::invoke_result_t<Work>::value_type;
  Promise<typename Outcome::value_type> promise;
  asio::post(loop, [&loop, promise, work = std::move(work)]() mutable {
    asio::co_spawn(loop, std::move(work),
                   [promise](const std::exception_ptr& thrown, Outcome outcome) {
                     if (thrown) std::rethrow_exception(thrown);
                     promise.Resolve(std::move(outcome));
                   });
  });
  return promise;
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ASYNC_PROMISE_H_
