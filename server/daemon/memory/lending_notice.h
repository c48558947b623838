#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_NOTICE_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_NOTICE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "server/daemon/runtime/async.h"
#include "server/daemon/store/process_key.h"

namespace gpukeeper {

// event.proto explains these structs.

// Memory that has gone from one job to another. Each side is a process or a lease.
struct Loan {
  struct Party {
    ProcessKey process;
    // If it is not empty, it counts in place of the process.
    std::string lease_id;
  };

  std::optional<Party> lender;
  std::optional<Party> borrower;
  uint64_t size_bytes = 0;
  Clock::duration duration{};
};

struct LendingNotice {
  enum class Kind { kLent, kReturned, kWaiting, kStaysAwake };

  Kind kind;
  std::string gpu;
  std::string message;
  Loan loan;
};

using OnLendingNotice = std::function<void(const LendingNotice&)>;

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_NOTICE_H_
