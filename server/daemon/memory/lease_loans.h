#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_LOANS_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_LOANS_H_

#include <cstdint>
#include <string>

#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/memory/lending_plan.h"
#include "server/daemon/runtime/time_source.h"

namespace gpukeeper {

// Changes how much of a lease is lent, and has its hold follow. The caller of a change has the
// Preemptor's lock of the GPU.
class LeaseLoans {
 public:
  LeaseLoans(const TimeSource& time, const Records& records, Admission& admission, Holds& holds,
             LeaseTable& table, Clock::duration unclaimed_timeout, OnLendingNotice on_notice)
      : time_(&time),
        records_(&records),
        admission_(&admission),
        holds_(&holds),
        table_(&table),
        unclaimed_timeout_(unclaimed_timeout),
        on_notice_(std::move(on_notice)) {}

  // As LendingFacts says.
  bool IsEnforced(const LeaseRecord& lease) const;
  bool IsVacant(const LeaseRecord& lease) const;

  // Returns once the memory is free.
  Async<> Lend(std::string lease_id, uint64_t bytes);
  // The room must be there.
  Async<> TakeBack(LeaseRecord lease);
  // Of each lease whose loan fits in what is available.
  Async<> TakeBackWhatFits(std::string gpu);
  // A lease whose holder is suspended reserves nothing, and wakes with all of its size.
  void EndLoansOfSuspended(const std::string& gpu);

  // Told of each loan.
  Listeners& listeners() { return listeners_; }

 private:
  Async<> SetLent(LeaseRecord lease, uint64_t bytes);

  const TimeSource* time_;
  const Records* records_;
  Admission* admission_;
  Holds* holds_;
  LeaseTable* table_;
  Clock::duration unclaimed_timeout_;
  OnLendingNotice on_notice_;
  Listeners listeners_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_LOANS_H_
