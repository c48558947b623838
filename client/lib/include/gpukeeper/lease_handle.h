#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_LEASE_HANDLE_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_LEASE_HANDLE_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "gpukeeper/connection.h"

namespace gpukeeper {

// Keeps a lease: a thread renews it after each third of its TTL, also across a restart of the
// daemon. Going out of scope deletes it, which waits for the daemon and drops any error, so call
// Delete where either matters. Move-only, and for one thread at a time.
class LeaseHandle {
 public:
  LeaseHandle(std::shared_ptr<Connection> connection, v1::Lease lease);
  LeaseHandle(LeaseHandle&& other) noexcept;
  LeaseHandle& operator=(LeaseHandle other) noexcept;
  ~LeaseHandle();

  const std::string& name() const { return lease_.name(); }
  // As it was when created, with the token.
  const v1::Lease& resource() const { return lease_; }

  // How the last renewal went. After NOT_FOUND or FAILED_PRECONDITION the lease is lost, and the
  // renewals end. After any other error they go on.
  absl::Status status() const;

  // One that is gone already counts as deleted. After a failure, the handle still keeps it.
  absl::Status Delete(const CallOptions& options = {});
  // Leaves the lease on the daemon, to its TTL and its holder.
  void Disown();

 private:
  class Renewer;

  std::shared_ptr<Connection> connection_;
  v1::Lease lease_;
  std::unique_ptr<Renewer> renewer_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_LEASE_HANDLE_H_
