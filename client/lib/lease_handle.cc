#include "gpukeeper/lease_handle.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "google/protobuf/util/time_util.h"

namespace gpukeeper {
namespace {

using std::chrono::milliseconds;

bool IsLost(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
}

milliseconds RenewalPeriod(const v1::Lease& lease) {
  const milliseconds ttl(google::protobuf::util::TimeUtil::DurationToMilliseconds(lease.ttl()));
  return std::max(ttl / 3, milliseconds(10));
}

}  // namespace

class LeaseHandle::Renewer {
 public:
  Renewer(Connection& connection, const v1::Lease& lease)
      : thread_([this, &connection, lease](const std::stop_token& stop) {
          Run(connection, lease, stop);
        }) {}

  absl::Status status() const {
    const std::scoped_lock lock(mutex_);
    return status_;
  }

 private:
  void Run(Connection& connection, const v1::Lease& lease, const std::stop_token& stop) {
    const milliseconds period = RenewalPeriod(lease);
    const CallOptions options{.timeout = period, .cancellation = Cancellation()};
    const std::stop_callback cancel(stop, [&] { options.cancellation->Cancel(); });
    v1::RenewLeaseRequest request;
    request.set_name(lease.name());
    std::condition_variable_any timer;
    std::unique_lock lock(mutex_);
    while (!IsLost(status_)) {
      timer.wait_for(lock, stop, status_.ok() ? period : period / 4, [] { return false; });
      if (stop.stop_requested()) return;
      lock.unlock();
      absl::Status renewed = connection.RenewLease(request, options).Get().status();
      lock.lock();
      status_ = std::move(renewed);
    }
  }

  mutable std::mutex mutex_;
  absl::Status status_;
  std::jthread thread_;
};

LeaseHandle::LeaseHandle(std::shared_ptr<Connection> connection, v1::Lease lease)
    : connection_(std::move(connection)),
      lease_(std::move(lease)),
      renewer_(std::make_unique<Renewer>(*connection_, lease_)) {}

LeaseHandle::LeaseHandle(LeaseHandle&& other) noexcept = default;

LeaseHandle& LeaseHandle::operator=(LeaseHandle other) noexcept {
  std::swap(connection_, other.connection_);
  std::swap(lease_, other.lease_);
  std::swap(renewer_, other.renewer_);
  return *this;
}

LeaseHandle::~LeaseHandle() { Delete().IgnoreError(); }

absl::Status LeaseHandle::status() const {
  return renewer_ ? renewer_->status() : absl::FailedPreconditionError("The handle has no lease.");
}

absl::Status LeaseHandle::Delete(const CallOptions& options) {
  // Once it has ended, its id may be another lease's.
  if (renewer_ && !absl::IsNotFound(renewer_->status())) {
    v1::DeleteLeaseRequest request;
    request.set_name(name());
    absl::Status status = connection_->DeleteLease(request, options).Get().status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
  }
  Disown();
  return absl::OkStatus();
}

void LeaseHandle::Disown() { renewer_.reset(); }

}  // namespace gpukeeper
