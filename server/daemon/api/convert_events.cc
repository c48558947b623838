#include "server/daemon/api/convert_events.h"

#include <set>
#include <span>
#include <variant>

#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_devices.h"
#include "server/daemon/api/convert_leases.h"
#include "server/daemon/api/convert_processes.h"

namespace gpukeeper {
namespace {

v1::Xid XidToProto(const XidReport& report) {
  v1::Xid out;
  out.set_number(report.xid.number);
  out.set_is_fault(report.is_fault);
  out.set_action(ToProto(report.action));
  if (report.xid.gpu_instance_id) out.set_gpu_instance_id(*report.xid.gpu_instance_id);
  return out;
}

v1::Loan LoanToProto(const Loan& loan) {
  const auto name_of = [](const Loan::Party& party) {
    return party.lease_id.empty() ? NameOf(party.process)
                                  : FormatName(kLeaseForm, {party.lease_id});
  };
  v1::Loan out;
  out.set_lender(loan.lender.transform(name_of).value_or(""));
  out.set_borrower(loan.borrower.transform(name_of).value_or(""));
  out.set_size_bytes(loan.size_bytes);
  if (loan.duration.count() > 0) *out.mutable_duration() = ToProto(loan.duration);
  return out;
}

v1::Change ChangeToProto(const ApiChange& change) {
  v1::Change out;
  out.set_method(change.method);
  out.set_target(change.target);
  out.set_reason(change.reason);
  out.set_request(change.request);
  out.mutable_caller()->set_role(change.caller.role);
  out.mutable_caller()->set_address(change.caller.address);
  out.mutable_caller()->set_user_agent(change.caller.user_agent);
  out.mutable_caller()->set_identity(change.caller.identity);
  return out;
}

}  // namespace

v1::Event ToProto(const NodeEvent& event) {
  v1::Event out;
  if (const auto* stored = std::get_if<StoredEvent>(&event.detail);
      stored != nullptr && out.ParseFromString(stored->bytes))
    return out;
  out.set_sequence(event.sequence);
  *out.mutable_time() = ToProto(event.time);
  out.set_kind(Numbered(event.kind, v1::Event::Kind_MAX));
  if (!event.gpu.empty()) out.set_device(DeviceName(event.gpu));
  out.set_message(event.message);
  if (const auto* xid = std::get_if<XidReport>(&event.detail))
    *out.mutable_xid() = XidToProto(*xid);
  if (const auto* health = std::get_if<Health>(&event.detail))
    *out.mutable_health() = ToProto(*health);
  if (const auto* process = std::get_if<ProcessIdentity>(&event.detail))
    *out.mutable_process() = ToProto(*process);
  if (const auto* change = std::get_if<ApiChange>(&event.detail))
    *out.mutable_change() = ChangeToProto(*change);
  if (const auto* lease = std::get_if<LeaseRecord>(&event.detail))
    *out.mutable_lease() = ToProto(*lease);
  if (const auto* suspension = std::get_if<SuspensionRecord>(&event.detail))
    *out.mutable_process() = ToProto(*suspension);
  if (const auto* loan = std::get_if<Loan>(&event.detail)) *out.mutable_loan() = LoanToProto(*loan);
  if (event.error) *out.mutable_error() = ToProto(*event.error);
  return out;
}

StoredEvent ToStored(const NodeEvent& event, const std::string& instance_id) {
  return {event.sequence, std::to_underlying(event.kind),    instance_id, event.gpu,
          event.parent,   ToProto(event).SerializeAsString()};
}

Result<std::set<NodeEvent::Kind>> KindsFromProto(std::span<const int> kinds) {
  std::set<NodeEvent::Kind> out;
  for (const int kind : kinds) {
    if (kind < 1 || kind > v1::Event::Kind_MAX)
      return Fail(Reason::kInvalidArgument,
                  "kinds must be those of Event.Kind, such as XID, but has {}.", kind);
    out.insert(static_cast<NodeEvent::Kind>(kind - 1));
  }
  return out;
}

}  // namespace gpukeeper
