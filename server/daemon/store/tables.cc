#include "server/daemon/store/tables.h"

#include <utility>

#include "server/daemon/store/checked_rows.h"

namespace gpukeeper {
namespace {

using Row = Database::Row;
using Value = Database::Value;

constexpr Table kDevices{"devices", "uuid, nvml_index, model, pci_address"};
constexpr Table kCordons{"cordons", "uuid, reason, time"};
constexpr Table kFaults{"faults", "uuid, reason, xid, message, count, first_time, last_time"};
constexpr Table kDetachment{"detachment", "boot_id"};
constexpr Table kBoot{"boot", "boot_id"};
constexpr Table kLeases{
    "leases",
    "id, state, device, size_bytes, ttl, process, pod_uid, token, batch_id, request, create_time, "
    "error_reason, error_message, driver_error, available_bytes, shortfall_bytes, must_fit_again, "
    "limit_bytes, has_had_gate"};
constexpr Table kLeaseMembers{"lease_members", "lease, process"};
constexpr Table kRoomSteps{"room_steps", "lease, position, kind, process, freed_bytes"};
constexpr Table kSuspensions{
    "suspensions",
    "process, state, device, size_bytes, start_time, due, lease, "
    "error_reason, error_message, driver_error, available_bytes, shortfall_bytes"};

Value ValueOf(std::optional<unsigned> number) { return number ? Value(int64_t{*number}) : Value(); }

Value ValueOf(WallTime time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); }

WallTime TimeIn(const Value& value) {
  return WallTime(std::chrono::nanoseconds(NumberIn(value).value_or(0)));
}

// An error takes this many columns, from error_reason on.
constexpr size_t kErrorColumns = 5;

template <typename Number>
Value Integer(Number number) {
  return static_cast<int64_t>(number);
}

uint64_t BytesIn(const Value& value) { return NumberIn<uint64_t>(value).value_or(0); }

template <typename Enum>
Result<Enum> EnumIn(const Value& value, Enum last) {
  const int64_t number = NumberIn(value).value_or(-1);
  if (number >= 0 && number <= std::to_underlying(last)) return static_cast<Enum>(number);
  return Fail(Reason::kStorageFailed, "it is damaged");
}

Row WithError(Row row, const std::optional<Error>& error) {
  const size_t size = row.size() + kErrorColumns;
  if (error) row.append_range(Row{Integer(error->reason), error->message, error->driver_error});
  if (error && error->shortage) {
    row.push_back(Integer(error->shortage->available_bytes));
    row.push_back(Integer(error->shortage->shortfall_bytes));
  }
  row.resize(size);
  return row;
}

std::optional<Error> ErrorIn(const Row& row, size_t first) {
  if (!NumberIn(row[first])) return std::nullopt;
  Error error{EnumIn(row[first], Reason::kLast).value_or(Reason::kInternal), TextIn(row[first + 1]),
              TextIn(row[first + 2])};
  if (NumberIn(row[first + 3])) error.shortage = {BytesIn(row[first + 3]), BytesIn(row[first + 4])};
  return error;
}

Result<> WriteLease(const Database& database, const LeaseRecord& lease) {
  const Value process = lease.holder.process ? Value(lease.holder.process->Format()) : Value();
  Row row = WithError({lease.id, Integer(lease.state), lease.gpu, Integer(lease.size_bytes),
                       lease.ttl.count(), process, lease.holder.pod_uid, lease.token,
                       lease.batch_id, lease.request, ValueOf(lease.create_time)},
                      lease.error);
  row.push_back(Integer(lease.must_fit_again));
  row.push_back(lease.limit_bytes == UINT64_MAX ? Value() : Integer(lease.limit_bytes));
  row.push_back(Integer(lease.has_had_gate));
  GK_TRY(InsertRow(database, kLeases, std::move(row)));
  for (const ProcessKey& member : lease.members)
    GK_TRY(InsertRow(database, kLeaseMembers, {lease.id, member.Format()}));
  int64_t position = 0;
  for (const RoomStep& step : lease.room_steps) {
    GK_TRY(InsertRow(database, kRoomSteps,
                     {lease.id, position++, Integer(step.kind), step.process.Format(),
                      Integer(step.freed_bytes)}));
  }
  return {};
}

Result<LeaseRecord> LeaseIn(const Row& row) {
  LeaseRecord lease{.id = TextIn(row[0]),
                    .gpu = TextIn(row[2]),
                    .size_bytes = BytesIn(row[3]),
                    .limit_bytes = NumberIn<uint64_t>(row[17]).value_or(UINT64_MAX),
                    .ttl = std::chrono::nanoseconds(NumberIn(row[4]).value_or(0)),
                    .holder = {.pod_uid = TextIn(row[6])},
                    .token = TextIn(row[7]),
                    .batch_id = TextIn(row[8]),
                    .request = TextIn(row[9]),
                    .create_time = TimeIn(row[10]),
                    .error = ErrorIn(row, 11),
                    .must_fit_again = NumberIn(row[16]) == 1,
                    .has_had_gate = NumberIn(row[18]) == 1};
  GK_ASSIGN(lease.state, EnumIn(row[1], LeaseRecord::State::kFailed));
  if (const std::string process = TextIn(row[5]); !process.empty()) {
    GK_ASSIGN(lease.holder.process, ProcessKey::Parse(process));
  }
  return lease;
}

Result<> LoadLeaseParts(const Database& database, LeaseRecord& lease) {
  GK_ASSIGN(const auto members,
            database.Run("SELECT process FROM lease_members WHERE lease = ?", {lease.id}));
  for (const Row& row : members) {
    GK_ASSIGN(const ProcessKey member, ProcessKey::Parse(TextIn(row[0])));
    lease.members.insert(member);
  }
  GK_ASSIGN(const auto steps, database.Run("SELECT kind, process, freed_bytes FROM room_steps "
                                           "WHERE lease = ? ORDER BY position",
                                           {lease.id}));
  for (const Row& row : steps) {
    RoomStep& step = lease.room_steps.emplace_back(RoomStep{.freed_bytes = BytesIn(row[2])});
    GK_ASSIGN(step.kind, EnumIn(row[0], RoomStep::Kind::kSuspend));
    GK_ASSIGN(step.process, ProcessKey::Parse(TextIn(row[1])));
  }
  return {};
}

Result<> WriteSuspension(const Database& database, const SuspensionRecord& suspension) {
  const Value due = suspension.due ? Value(suspension.due->time_since_epoch().count()) : Value();
  return InsertRow(database, kSuspensions,
                   WithError({suspension.process.Format(), Integer(suspension.state),
                              suspension.gpu, Integer(suspension.size_bytes),
                              ValueOf(suspension.start_time), due, suspension.lease_id},
                             suspension.error));
}

Result<SuspensionRecord> SuspensionIn(const Row& row) {
  SuspensionRecord suspension{.gpu = TextIn(row[2]),
                              .size_bytes = BytesIn(row[3]),
                              .start_time = TimeIn(row[4]),
                              .lease_id = TextIn(row[6]),
                              .error = ErrorIn(row, 7)};
  GK_ASSIGN(suspension.process, ProcessKey::Parse(TextIn(row[0])));
  GK_ASSIGN(suspension.state, EnumIn(row[1], SuspensionRecord::State::kFailed));
  if (const std::optional<int64_t> due = NumberIn(row[5]))
    suspension.due = SuspensionRecord::SteadyTime(std::chrono::nanoseconds(*due));
  return suspension;
}

Result<> EraseLease(const Database& database, const std::string& id) {
  for (const char* statement :
       {"DELETE FROM leases WHERE id = ?", "DELETE FROM lease_members WHERE lease = ?",
        "DELETE FROM room_steps WHERE lease = ?"})
    GK_TRY(database.Run(statement, {id}));
  return {};
}

}  // namespace

Result<NodeRecord> LoadNode(const Database& database) {
  NodeRecord record;
  GK_ASSIGN(const auto devices, SelectRows(database, kDevices));
  for (const Row& row : devices)
    record.devices[TextIn(row[0])] = {NumberIn<unsigned>(row[1]), TextIn(row[2]), TextIn(row[3])};
  GK_ASSIGN(const auto cordons, SelectRows(database, kCordons));
  for (const Row& row : cordons)
    record.devices[TextIn(row[0])].cordon = {TextIn(row[1]), TimeIn(row[2])};
  GK_ASSIGN(const auto faults, SelectRows(database, kFaults));
  for (const Row& row : faults) {
    record.devices[TextIn(row[0])].faults[TextIn(row[1])] = {
        NumberIn<unsigned>(row[2]), TextIn(row[3]), NumberIn<uint64_t>(row[4]).value_or(0),
        TimeIn(row[5]), TimeIn(row[6])};
  }
  GK_ASSIGN(const auto detachments, SelectRows(database, kDetachment));
  for (const Row& row : detachments) record.detached_in_boot = TextIn(row[0]);
  return record;
}

Result<> WriteNode(const Database& database, const NodeRecord& record) {
  for (const char* statement : {"DELETE FROM devices", "DELETE FROM cordons", "DELETE FROM faults",
                                "DELETE FROM detachment"})
    GK_TRY(database.Run(statement));
  for (const auto& [uuid, device] : record.devices) {
    GK_TRY(InsertRow(database, kDevices,
                     {uuid, ValueOf(device.index), device.model, device.pci_address}));
    if (device.cordon)
      GK_TRY(InsertRow(database, kCordons,
                       {uuid, device.cordon->reason, ValueOf(device.cordon->time)}));
    for (const auto& [reason, fault] : device.faults) {
      GK_TRY(InsertRow(
          database, kFaults,
          {uuid, reason, ValueOf(fault.xid), fault.message, static_cast<int64_t>(fault.count),
           ValueOf(fault.first_time), ValueOf(fault.last_time)}));
    }
  }
  if (record.detached_in_boot) GK_TRY(InsertRow(database, kDetachment, {*record.detached_in_boot}));
  return {};
}

Result<> EnterBoot(const Database& database, const std::string& boot_id) {
  GK_ASSIGN(const auto same, database.Run("SELECT 1 FROM boot WHERE boot_id = ?", {boot_id}));
  if (!same.empty()) return {};
  GK_TRY(
      database.RunScript("DELETE FROM boot; DELETE FROM suspensions; DELETE FROM lease_members; "
                         "UPDATE leases SET process = NULL"));
  GK_TRY(RewriteChecksums(database));
  return InsertRow(database, kBoot, {boot_id});
}

Result<Journal> LoadJournal(const Database& database) {
  Journal journal;
  GK_ASSIGN(const auto leases, SelectRows(database, kLeases));
  for (const Row& row : leases) {
    GK_ASSIGN(LeaseRecord lease, LeaseIn(row));
    GK_TRY(LoadLeaseParts(database, lease));
    journal.leases[lease.id] = lease;
  }
  GK_ASSIGN(const auto suspensions, SelectRows(database, kSuspensions));
  for (const Row& row : suspensions) {
    GK_ASSIGN(const SuspensionRecord suspension, SuspensionIn(row));
    journal.suspensions[suspension.process] = suspension;
  }
  return journal;
}

Result<> WriteJournal(const Database& database, const JournalChanges& changes) {
  for (const auto& [id, lease] : changes.leases) {
    GK_TRY(EraseLease(database, id));
    if (lease) GK_TRY(WriteLease(database, *lease));
  }
  for (const auto& [process, suspension] : changes.suspensions) {
    GK_TRY(database.Run("DELETE FROM suspensions WHERE process = ?", {process.Format()}));
    if (suspension) GK_TRY(WriteSuspension(database, *suspension));
  }
  return {};
}

}  // namespace gpukeeper
