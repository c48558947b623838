#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FUTURE_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FUTURE_H_

#include <chrono>
#include <future>
#include <utility>

#include "absl/status/statusor.h"
#include "gpukeeper/cancellation.h"

namespace gpukeeper {

// The result of a call under way. Dropping it neither waits for the call nor cancels it.
// Copies share the result. Thread-safe.
template <typename T>
class Future {
 public:
  Future(std::future<absl::StatusOr<T>> result, Cancellation cancellation)
      : result_(std::move(result)), cancellation_(std::move(cancellation)) {}

  // NOLINTBEGIN(google-explicit-constructor): so that a mock can return a value or an error.
  Future(T value) : result_(Ready(std::move(value))) {}
  Future(absl::Status error) : result_(Ready(std::move(error))) {}
  // NOLINTEND(google-explicit-constructor)

  // Waits, at most until the call's deadline.
  absl::StatusOr<T> Get() const { return result_.get(); }

  // Whether the result came within `timeout`.
  bool WaitFor(std::chrono::nanoseconds timeout) const {
    return result_.wait_for(timeout) == std::future_status::ready;
  }

  // The result soon becomes CANCELLED, unless it has come already.
  void Cancel() const { cancellation_.Cancel(); }

 private:
  static std::future<absl::StatusOr<T>> Ready(absl::StatusOr<T> result) {
    std::promise<absl::StatusOr<T>> promise;
    promise.set_value(std::move(result));
    return promise.get_future();
  }

  std::shared_future<absl::StatusOr<T>> result_;
  Cancellation cancellation_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FUTURE_H_
