#include "server/daemon/api/lease_view.h"

#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_leases.h"
#include "server/daemon/api/names.h"
#include "server/daemon/memory/enforcement.h"

namespace gpukeeper {

v1::Lease LeaseView::Describe(const LeaseRecord& lease) const {
  v1::Lease out = ToProto(lease);
  const QueuedRequest* queued = records_->queued(lease.id);
  if (queued != nullptr && lease.state == LeaseRecord::State::kQueued) {
    const LeaseQueue::Place place = queue_->PlaceOf(*queued);
    out.mutable_queue_place()->set_position(place.position);
    out.mutable_queue_place()->set_reason(place.reason);
    for (const std::string& gpu : queued->request.devices)
      out.mutable_queue_place()->add_devices(FormatName(kDeviceForm, {gpu}));
    *out.mutable_expire_time() = ToProto(WallTimeOf(queue_->ExpiryOf(*queued)));
    return out;
  }
  *out.mutable_expire_time() = ToProto(WallTimeOf(table_->ExpiryOf(lease)));
  const Enforcement enforcement = ReadEnforcement(lease, *holds_);
  out.set_held_bytes(enforcement.held_bytes);
  out.set_refused_allocations(enforcement.refusals);
  out.set_delayed_allocations(enforcement.waits);
  out.set_unenforced_reason(enforcement.gap);
  out.set_holder_suspended(IsHolderSuspended(lease, *records_));
  return out;
}

std::vector<LeaseRecord> LeaseView::List(const std::string& gpu) const {
  std::vector<LeaseRecord> leases;
  for (const LeaseRecord* lease : records_->LeasesOn(gpu)) {
    if (!lease->tentative && records_->queued(lease->id) == nullptr) leases.push_back(*lease);
  }
  for (const QueuedRequest* queued : queue_->InOrder()) {
    if (gpu.empty() || queued->request.accepts(gpu))
      leases.append_range(LeaseQueue::LeasesOf(*queued));
  }
  return leases;
}

}  // namespace gpukeeper
