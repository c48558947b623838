#ifndef GPUKEEPER_SERVER_DAEMON_CONTEXTS_IDLE_TIMER_H_
#define GPUKEEPER_SERVER_DAEMON_CONTEXTS_IDLE_TIMER_H_

#include <algorithm>
#include <chrono>

namespace gpukeeper {

// Tells when something has gone unused for too long. A call that is under way holds that off,
// but only until its own deadline, so that a stuck context still expires.
class IdleTimer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  IdleTimer(std::chrono::nanoseconds timeout, Time now) : timeout_(timeout), last_use_(now) {}

  std::chrono::nanoseconds timeout() const { return timeout_; }

  void BeginUse(Time now, Time deadline) {
    busy_until_ = users_++ == 0 ? deadline : std::max(busy_until_, deadline);
    last_use_ = now;
  }
  void EndUse(Time now) {
    --users_;
    last_use_ = now;
  }

  // When it expires if nothing more happens.
  Time expiry() const { return last_use_ + timeout_; }
  bool Expired(Time now) const { return now >= expiry() && (users_ == 0 || now >= busy_until_); }

 private:
  std::chrono::nanoseconds timeout_;
  Time last_use_;
  Time busy_until_;
  int users_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_CONTEXTS_IDLE_TIMER_H_
