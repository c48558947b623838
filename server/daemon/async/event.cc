#include "server/daemon/async/event.h"

#include <asio/as_tuple.hpp>
#include <asio/this_coro.hpp>
#include <asio/use_awaitable.hpp>

namespace gpukeeper {

void Event::Set() {
  happened_ = true;
  for (asio::steady_timer& waiter : waiters_) waiter.cancel();
}

asio::awaitable<bool> Event::Wait(Deadline deadline) {
  if (happened_) co_return true;
  const auto executor = co_await asio::this_coro::executor;
  const auto waiter = waiters_.emplace(waiters_.end(), executor, deadline);
  co_await waiter->async_wait(asio::as_tuple(asio::use_awaitable));
  waiters_.erase(waiter);
  co_return happened_;
}

asio::awaitable<void> Sleep(Clock::duration duration) {
  Event never;
  co_await never.Wait(Clock::now() + duration);
}

}  // namespace gpukeeper
