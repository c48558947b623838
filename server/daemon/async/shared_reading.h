#ifndef GPUKEEPER_SERVER_DAEMON_ASYNC_SHARED_READING_H_
#define GPUKEEPER_SERVER_DAEMON_ASYNC_SHARED_READING_H_

#include <optional>
#include <tuple>

#include "server/daemon/async/promise.h"

namespace gpukeeper {

// Lets all who ask while a reading is under way share the next one. So each gets a reading that
// began after it asked, and no number of them costs more than two.
template <typename T>
class SharedReading {
 public:
  // `read` returns an Async<T>, and must be alike for all callers.
  template <typename Read>
  Async<T> Take(Read read) {
    if (next_) {
      const Promise<T> shared = *next_;
      co_return co_await shared.Wait(kNoDeadline);
    }
    const Promise<T> own;
    if (last_ && !last_->done()) {
      next_ = own;
      std::ignore = co_await last_->Wait(kNoDeadline);
      next_.reset();
    }
    last_ = own;
    const Result<T> result = co_await read();
    own.Resolve(result);
    co_return result;
  }

 private:
  std::optional<Promise<T>> last_;
  std::optional<Promise<T>> next_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ASYNC_SHARED_READING_H_
