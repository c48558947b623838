#include "server/daemon/gpu/sampler.h"

#include <algorithm>
#include <ranges>

namespace gpukeeper {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr seconds kIdlePeriod{1};
constexpr seconds kRefreshTimeout{1};

// On an H100 the memory takes microseconds, the telemetry 1 ms, and the hardware 5.
constexpr DeviceReader::Freshness kOnDemand{{}, milliseconds(100), seconds(5)};
constexpr DeviceReader::Freshness kWatched{milliseconds(40), seconds(1), seconds(10)};
constexpr DeviceReader::Freshness kForGrant{seconds(1), seconds(1), seconds(60)};
// The driver may have changed its advice on recovery, which is in the telemetry.
constexpr DeviceReader::Freshness kAfterXid{{}, {}, seconds(5)};
constexpr DeviceReader::Freshness kIdle{{}, seconds(10), seconds(60)};

// Reading them lists the processes twice, which the driver takes longer for the more there are.
constexpr milliseconds kMaxReservationsAge{250};

bool IsTheDriversFault(const Error& error) {
  return error.reason == Reason::kDriverAccessLost || error.reason == Reason::kDriverMismatch ||
         error.reason == Reason::kDriverNotFound;
}

}  // namespace

Sampler::Sampler(Loop& loop, Inventory& inventory, Records& records, AvailableMemory& available,
                 XidListener& xids)
    : loop_(&loop),
      inventory_(&inventory),
      records_(&records),
      available_(&available),
      xids_(&xids),
      hear_inventory_(inventory.listeners().Add([this] { MatchInventory(); })),
      hear_records_(records.listeners().Add([this] { UpdateAllStatuses(); })),
      hear_reservations_(available.listeners().Add([this] {
        for (const std::shared_ptr<SampledGpu>& sampled : gpus_) sampled->memory_then.clear();
      })) {}

std::vector<const DeviceStatus*> Sampler::Statuses() const {
  std::vector<const DeviceStatus*> all;
  for (const std::shared_ptr<SampledGpu>& sampled : gpus_) {
    for (const DeviceStatus& status : sampled->statuses) all.push_back(&status);
  }
  return all;
}

const DeviceStatus* Sampler::Find(const std::string& id) const {
  const std::vector<const DeviceStatus*> all = Statuses();
  const auto found = std::ranges::find(all, id, &DeviceStatus::id);
  return found == all.end() ? nullptr : *found;
}

Health Sampler::HealthOf(const std::string& uuid) const {
  if (const DeviceStatus* status = Find(uuid)) return status->health;
  const DeviceRecord& record = records_->device(uuid);
  return Assess({.error = Error{Reason::kBusy, "No driver shows the device now."},
                 .faults = record.faults,
                 .cordon = record.cordon});
}

Cleanup Sampler::RequestInterval(Clock::duration interval) {
  const Clock::duration before = Period();
  const auto place = intervals_.insert(interval);
  if (Period() < before) {
    for (const std::shared_ptr<SampledGpu>& sampled : gpus_) sampled->wakeup.Notify();
  }
  return Cleanup([this, place] { intervals_.erase(place); });
}

Cleanup Sampler::RequestOwnInterval(Clock::duration interval) {
  ++own_intervals_;
  return Cleanup([this, pace = RequestInterval(interval)] { --own_intervals_; });
}

asio::awaitable<void> Sampler::Refresh(std::string id, Deadline deadline, Purpose purpose) {
  const Clock::time_point now = Clock::now();
  const Deadline halfway = now + (deadline - now) / 2;
  std::vector<std::pair<SharedFuture<>, Deadline>> readings;
  for (const std::shared_ptr<SampledGpu>& sampled : gpus_) {
    const Gpu& gpu = *sampled->reader.gpu();
    if (!id.empty() && id != gpu.id() && !std::ranges::contains(gpu.instances(), id, &Gpu::id))
      continue;
    if (!sampled->wanted) sampled->wanted.emplace();
    sampled->wanted_to_show |= purpose == Purpose::kShow;
    sampled->wakeup.Notify();
    readings.emplace_back(*sampled->wanted,
                          std::min(halfway, sampled->busy_since.value_or(now) + kRefreshTimeout));
  }
  for (const auto& [reading, until] : readings) std::ignore = co_await reading.Wait(until);
}

void Sampler::MatchInventory() {
  const Result<Inventory::Attachment>& attachment = inventory_->attachment();
  std::vector<std::shared_ptr<SampledGpu>> old = std::exchange(gpus_, {});
  for (const std::shared_ptr<Gpu>& gpu : attachment.value_or({}).gpus) {
    const auto kept =
        std::ranges::find(old, gpu, [](const auto& sampled) { return sampled->reader.gpu(); });
    if (kept != old.end()) {
      gpus_.push_back(*kept);
      old.erase(kept);
      continue;
    }
    gpus_.push_back(std::make_shared<SampledGpu>(DeviceReader(gpu)));
    UpdateStatuses(*gpus_.back());
    gpus_.back()->hear_xids = xids_->Listen(gpu, [sampled = gpus_.back()] {
      sampled->heard_xid = true;
      sampled->wakeup.Notify();
    });
    Spawn(*loop_, [this, sampled = gpus_.back()] { return Run(sampled); });
  }
  for (const std::shared_ptr<SampledGpu>& sampled : old) {
    sampled->retired = true;
    sampled->hear_xids = {};
    sampled->wakeup.Notify();
  }
  Announce();
}

Async<> Sampler::Run(std::shared_ptr<SampledGpu> sampled) {
  while (!sampled->retired) {
    const std::optional<SharedFuture<>> wanted = std::exchange(sampled->wanted, std::nullopt);
    DeviceReader::Freshness freshness = intervals_.empty() ? kIdle : kWatched;
    const bool to_show = std::exchange(sampled->wanted_to_show, false);
    if (wanted) freshness = to_show ? kOnDemand : kForGrant;
    if (std::exchange(sampled->heard_xid, false)) freshness = kAfterXid;
    sampled->busy_since = Clock::now();
    const Result<> read = co_await sampled->reader.Read(freshness);
    const bool is_due = to_show || Clock::now() >= sampled->reservations_read + kMaxReservationsAge;
    if (read && (is_due || !wanted)) co_await ReadReservations(*sampled, is_due);
    sampled->busy_since.reset();
    if (!read && IsTheDriversFault(read.error())) inventory_->CheckSoon();
    if (!sampled->retired && UpdateStatuses(*sampled)) Announce();
    if (wanted) wanted->Resolve({});
    // All GPUs in step, so that a watcher gets their changes together.
    co_await sampled->wakeup.Wait(NextTick(Period()));
  }
  if (sampled->wanted) sampled->wanted->Resolve({});
  co_return Result<>();
}

asio::awaitable<void> Sampler::ReadReservations(SampledGpu& sampled, bool even_if_unchanged) const {
  const auto memory = sampled.reader.statuses() | std::views::transform(&DeviceStatus::memory) |
                      std::ranges::to<std::vector>();
  if (std::exchange(sampled.memory_then, memory) == memory && !even_if_unchanged) co_return;
  sampled.reservations_read = Clock::now();
  std::vector<std::shared_ptr<Gpu>> devices = sampled.reader.gpu()->instances();
  devices.push_back(sampled.reader.gpu());
  std::map<std::string, uint64_t> unreserved;
  for (const std::shared_ptr<Gpu>& device : devices) {
    if (!available_->HasReservations(device->id())) continue;
    const auto reading = co_await available_->ReadAvailable(device);
    unreserved[device->id()] = reading ? reading->second : 0;
  }
  sampled.unreserved_bytes = std::move(unreserved);
}

bool Sampler::UpdateStatuses(SampledGpu& sampled) const {
  std::vector<DeviceStatus> statuses = sampled.reader.statuses();
  const DeviceStatus& whole = statuses[0];
  const DeviceRecord& record = records_->device(whole.id);
  for (DeviceStatus& status : statuses) {
    const std::optional<Cordon>& own_cordon = records_->device(status.id).cordon;
    status.health = Assess({
        .error = status.error,
        .telemetry = whole.telemetry.transform([](const auto& timed) { return timed.value; }),
        .faults = record.faults,
        .cordon = own_cordon ? own_cordon : record.cordon,
        .takes_work =
            status.mig_enabled != true && status.compute_mode != nvml::ComputeMode::kProhibited,
    });
    status.hears_xids = xids_->Hears(whole.id);
    status.queued_bytes = queued_bytes_.contains(status.id) ? queued_bytes_.at(status.id) : 0;
    if (!status.memory) continue;
    status.available_bytes = available_->LessManaged(status.id, status.memory->value.free_bytes);
    if (sampled.unreserved_bytes.contains(status.id))
      status.available_bytes =
          std::min(*status.available_bytes, sampled.unreserved_bytes[status.id]);
  }
  return std::exchange(sampled.statuses, statuses) != statuses;
}

void Sampler::SetQueuedBytes(std::map<std::string, uint64_t> bytes) {
  if (bytes == queued_bytes_) return;
  queued_bytes_ = std::move(bytes);
  UpdateAllStatuses();
}

void Sampler::UpdateAllStatuses() {
  bool changed = false;
  for (const std::shared_ptr<SampledGpu>& sampled : gpus_) changed |= UpdateStatuses(*sampled);
  if (changed) Announce();
}

void Sampler::Announce() {
  ++sequence_;
  listeners_.Notify();
}

Clock::duration Sampler::Period() const {
  return intervals_.empty() ? kIdlePeriod
                            : std::min<Clock::duration>(kIdlePeriod, *intervals_.begin() / 2);
}

}  // namespace gpukeeper
