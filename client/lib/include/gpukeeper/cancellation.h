#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CANCELLATION_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CANCELLATION_H_

#include <functional>
#include <memory>

namespace gpukeeper {

// Ends the wait for the calls that it was given to. What the daemon has received may still be
// done. Copies share their state. Thread-safe.
class Cancellation {
 public:
  Cancellation();

  void Cancel() const;
  bool cancelled() const;

  // Calls `callback` on Cancel, or at once if that has happened, unless the result is gone by then.
  [[nodiscard]] std::shared_ptr<void> OnCancel(std::function<void()> callback) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_CANCELLATION_H_
