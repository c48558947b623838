#include "server/daemon/store/tables.h"

#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/text_file.h"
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
    "limit_bytes, has_had_gate, owner, owner_uid, by_user, priority, lent_bytes, "
    "holder_allows_suspend, slurm_job_id, may_wait"};
constexpr Table kQueue{
    "queue",
    "id, ids, tokens, batch_id, devices, size_bytes, limit_bytes, ttl, process, pod_uid, "
    "may_reclaim, may_suspend, owner, owner_uid, by_user, priority, spread, create_time, "
    "times_passed, holder_allows_suspend, slurm_job_id"};
constexpr Table kLeaseMembers{"lease_members", "lease, process"};
constexpr Table kRoomSteps{"room_steps", "lease, position, kind, process, freed_bytes"};
constexpr Table kSuspensions{
    "suspensions",
    "process, state, device, size_bytes, start_time, due, lease, "
    "error_reason, error_message, driver_error, available_bytes, shortfall_bytes, asleep"};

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

Value LimitValue(uint64_t bytes) { return bytes == UINT64_MAX ? Value() : Integer(bytes); }

Value ProcessValue(const Holder& holder) {
  return holder.process ? Value(holder.process->Format()) : Value();
}

Result<Holder> HolderIn(const Value& process, const Value& pod_uid, const Value& slurm_job_id) {
  Holder holder{.pod_uid = TextIn(pod_uid),
                .slurm_job_id = NumberIn<uint32_t>(slurm_job_id).value_or(0)};
  if (const std::string text = TextIn(process); !text.empty()) {
    GK_ASSIGN(holder.process, ProcessKey::Parse(text));
  }
  return holder;
}

std::vector<std::string> ListIn(const Value& value) {
  const std::string text = TextIn(value);
  return SplitText(text, ",") | std::ranges::to<std::vector<std::string>>();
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
  Row row = WithError({lease.id, Integer(lease.state), lease.gpu, Integer(lease.size_bytes),
                       lease.ttl.count(), ProcessValue(lease.holder), lease.holder.pod_uid,
                       lease.token, lease.batch_id, lease.request, ValueOf(lease.create_time)},
                      lease.error);
  row.append_range(Row{Integer(lease.must_fit_again), LimitValue(lease.limit_bytes),
                       Integer(lease.has_had_gate), lease.owner.name, ValueOf(lease.owner.user_id),
                       Integer(lease.by_user), Integer(lease.priority), Integer(lease.lent_bytes),
                       Integer(lease.holder_allows_suspend), Integer(lease.holder.slurm_job_id),
                       Integer(lease.may_wait)});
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
                    .token = TextIn(row[7]),
                    .batch_id = TextIn(row[8]),
                    .request = TextIn(row[9]),
                    .create_time = TimeIn(row[10]),
                    .error = ErrorIn(row, 11),
                    .must_fit_again = NumberIn(row[16]) == 1,
                    .has_had_gate = NumberIn(row[18]) == 1,
                    .owner = {TextIn(row[19]), NumberIn<uid_t>(row[20])},
                    .by_user = NumberIn(row[21]) == 1,
                    .priority = NumberIn<int32_t>(row[22]).value_or(0),
                    .lent_bytes = BytesIn(row[23]),
                    .holder_allows_suspend = NumberIn(row[24]) == 1,
                    .may_wait = NumberIn(row[26]) == 1};
  GK_ASSIGN(lease.state, EnumIn(row[1], LeaseRecord::State::kFailed));
  GK_ASSIGN(lease.holder, HolderIn(row[5], row[6], row[25]));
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
    GK_ASSIGN(step.kind, EnumIn(row[0], RoomStep::Kind::kLend));
    // A lease without a holder has lent.
    if (TextIn(row[1]) == ProcessKey().Format()) continue;
    GK_ASSIGN(step.process, ProcessKey::Parse(TextIn(row[1])));
  }
  return {};
}

Result<> WriteQueued(const Database& database, const QueuedRequest& queued) {
  const LeaseRequest& request = queued.request;
  return InsertRow(
      database, kQueue,
      {queued.id(),
       absl::StrJoin(request.ids, ","),
       absl::StrJoin(queued.tokens, ","),
       request.batch_id,
       absl::StrJoin(request.devices, ","),
       Integer(request.size_bytes),
       LimitValue(request.limit_bytes),
       request.ttl.count(),
       ProcessValue(request.holder),
       request.holder.pod_uid,
       Integer(request.may_reclaim),
       absl::StrJoin(request.may_suspend, ",",
                     [](std::string* out, const ProcessKey& key) { *out += key.Format(); }),
       request.owner.name,
       ValueOf(request.owner.user_id),
       Integer(request.by_user),
       Integer(request.priority),
       Integer(request.spread),
       ValueOf(queued.create_time),
       Integer(queued.times_passed),
       Integer(request.holder_allows_suspend),
       Integer(request.holder.slurm_job_id)});
}

Result<QueuedRequest> QueuedIn(const Row& row) {
  QueuedRequest queued{.request = {.ids = ListIn(row[1]),
                                   .batch_id = TextIn(row[3]),
                                   .devices = ListIn(row[4]) | std::ranges::to<std::set>(),
                                   .size_bytes = BytesIn(row[5]),
                                   .limit_bytes = NumberIn<uint64_t>(row[6]).value_or(UINT64_MAX),
                                   .ttl = std::chrono::nanoseconds(NumberIn(row[7]).value_or(0)),
                                   .may_reclaim = NumberIn(row[10]) == 1,
                                   .owner = {TextIn(row[12]), NumberIn<uid_t>(row[13])},
                                   .by_user = NumberIn(row[14]) == 1,
                                   .priority = NumberIn<int32_t>(row[15]).value_or(0),
                                   .spread = NumberIn(row[16]) == 1,
                                   .holder_allows_suspend = NumberIn(row[19]) == 1},
                       .tokens = ListIn(row[2]),
                       .create_time = TimeIn(row[17]),
                       .times_passed = NumberIn<uint32_t>(row[18]).value_or(0)};
  if (queued.tokens.empty() || queued.tokens.size() != queued.request.ids.size())
    return Fail(Reason::kStorageFailed, "it is damaged");
  GK_ASSIGN(queued.request.holder, HolderIn(row[8], row[9], row[20]));
  for (const std::string& process : ListIn(row[11])) {
    GK_ASSIGN(queued.request.may_suspend.emplace_back(), ProcessKey::Parse(process));
  }
  return queued;
}

Result<> WriteSuspension(const Database& database, const SuspensionRecord& suspension) {
  const Value due = suspension.due ? Value(suspension.due->time_since_epoch().count()) : Value();
  Row row = WithError(
      {suspension.process.Format(), Integer(suspension.state), suspension.gpu,
       Integer(suspension.size_bytes), ValueOf(suspension.start_time), due, suspension.lease_id},
      suspension.error);
  row.push_back(Integer(suspension.asleep));
  return InsertRow(database, kSuspensions, std::move(row));
}

Result<SuspensionRecord> SuspensionIn(const Row& row) {
  SuspensionRecord suspension{.gpu = TextIn(row[2]),
                              .size_bytes = BytesIn(row[3]),
                              .start_time = TimeIn(row[4]),
                              .lease_id = TextIn(row[6]),
                              .error = ErrorIn(row, 7),
                              .asleep = NumberIn(row[12]) == 1};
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
                         "UPDATE leases SET process = NULL; "
                         "UPDATE queue SET process = NULL, may_suspend = ''"));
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
  GK_ASSIGN(const auto queue, SelectRows(database, kQueue));
  for (const Row& row : queue) {
    GK_ASSIGN(const QueuedRequest queued, QueuedIn(row));
    journal.queue[queued.id()] = queued;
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
  for (const auto& [id, queued] : changes.queue) {
    GK_TRY(database.Run("DELETE FROM queue WHERE id = ?", {id}));
    if (queued) GK_TRY(WriteQueued(database, *queued));
  }
  return {};
}

}  // namespace gpukeeper
