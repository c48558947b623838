#include "server/daemon/monitor/sampler.h"

#include <algorithm>
#include <ranges>

namespace gpukeeper {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr seconds kIdlePeriod{1};
constexpr seconds kLongestRefresh{1};

// On an H100 the memory takes microseconds, the telemetry 1 ms, and the hardware 5.
constexpr DeviceReader::Freshness kOnDemand{{}, milliseconds(100), seconds(5)};
constexpr DeviceReader::Freshness kWatched{milliseconds(40), seconds(1), seconds(10)};
constexpr DeviceReader::Freshness kForGrant{seconds(1), seconds(1), seconds(60)};
// The driver may have changed its advice on recovery, which is in the telemetry.
constexpr DeviceReader::Freshness kAfterXid{{}, {}, seconds(5)};
constexpr DeviceReader::Freshness kIdle{{}, seconds(10), seconds(60)};

// Reading them lists the processes twice, which the driver takes longer for the more there are.
constexpr milliseconds kOldestPromises{250};

bool IsTheDriversFault(const Error& error) {
  return error.reason == Reason::kDriverAccessLost || error.reason == Reason::kDriverMismatch ||
         error.reason == Reason::kDriverNotFound;
}

}  // namespace

Sampler::Sampler(Loop& loop, Inventory& inventory, Records& records, Admission& admission,
                 XidListener& xids)
    : loop_(&loop),
      inventory_(&inventory),
      records_(&records),
      admission_(&admission),
      xids_(&xids),
      hear_inventory_(inventory.listeners().Add([this] { MatchInventory(); })),
      hear_records_(records.listeners().Add([this] { JudgeAll(); })),
      hear_admission_(admission.listeners().Add([this] {
        for (const std::shared_ptr<Track>& track : tracks_) track->memory_then.clear();
      })) {}

std::vector<const DeviceStatus*> Sampler::Statuses() const {
  std::vector<const DeviceStatus*> all;
  for (const std::shared_ptr<Track>& track : tracks_) {
    for (const DeviceStatus& status : track->statuses) all.push_back(&status);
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

Cleanup Sampler::KeepPace(Clock::duration interval) {
  const Clock::duration before = Period();
  const auto place = intervals_.insert(interval);
  if (Period() < before) {
    for (const std::shared_ptr<Track>& track : tracks_) track->bell.Ring();
  }
  return Cleanup([this, place] { intervals_.erase(place); });
}

asio::awaitable<void> Sampler::Refresh(std::string id, Deadline deadline, Purpose purpose) {
  const Clock::time_point now = Clock::now();
  const Deadline halfway = now + (deadline - now) / 2;
  std::vector<std::pair<Promise<>, Deadline>> readings;
  for (const std::shared_ptr<Track>& track : tracks_) {
    const Gpu& gpu = *track->reader.gpu();
    if (!id.empty() && id != gpu.id() && !std::ranges::contains(gpu.instances(), id, &Gpu::id))
      continue;
    if (!track->wanted) track->wanted.emplace();
    track->wanted_to_show |= purpose == Purpose::kShow;
    track->bell.Ring();
    readings.emplace_back(*track->wanted,
                          std::min(halfway, track->busy_since.value_or(now) + kLongestRefresh));
  }
  for (const auto& [reading, until] : readings) std::ignore = co_await reading.Wait(until);
}

void Sampler::MatchInventory() {
  const Result<Inventory::Attachment>& attachment = inventory_->attachment();
  std::vector<std::shared_ptr<Track>> old = std::exchange(tracks_, {});
  for (const std::shared_ptr<Gpu>& gpu : attachment.value_or({}).gpus) {
    const auto kept =
        std::ranges::find(old, gpu, [](const auto& track) { return track->reader.gpu(); });
    if (kept != old.end()) {
      tracks_.push_back(*kept);
      old.erase(kept);
      continue;
    }
    tracks_.push_back(std::make_shared<Track>(DeviceReader(gpu)));
    Judge(*tracks_.back());
    tracks_.back()->hear_xids = xids_->Listen(gpu, [track = tracks_.back()] {
      track->heard_xid = true;
      track->bell.Ring();
    });
    Spawn(*loop_, [this, track = tracks_.back()] { return Follow(track); });
  }
  for (const std::shared_ptr<Track>& track : old) {
    track->retired = true;
    track->hear_xids = {};
    track->bell.Ring();
  }
  Announce();
}

Async<> Sampler::Follow(std::shared_ptr<Track> track) {
  while (!track->retired) {
    const std::optional<Promise<>> wanted = std::exchange(track->wanted, std::nullopt);
    DeviceReader::Freshness freshness = intervals_.empty() ? kIdle : kWatched;
    const bool to_show = std::exchange(track->wanted_to_show, false);
    if (wanted) freshness = to_show ? kOnDemand : kForGrant;
    if (std::exchange(track->heard_xid, false)) freshness = kAfterXid;
    track->busy_since = Clock::now();
    const Result<> read = co_await track->reader.Read(freshness);
    const bool is_due = to_show || Clock::now() >= track->promises_read + kOldestPromises;
    if (read && (is_due || !wanted)) co_await ReadPromises(*track, is_due);
    track->busy_since.reset();
    if (!read && IsTheDriversFault(read.error())) inventory_->CheckSoon();
    if (!track->retired && Judge(*track)) Announce();
    if (wanted) wanted->Resolve({});
    // All GPUs in step, so that a watcher gets their changes together.
    co_await track->bell.Wait(NextTick(Period()));
  }
  if (track->wanted) track->wanted->Resolve({});
  co_return Result<>();
}

asio::awaitable<void> Sampler::ReadPromises(Track& track, bool even_if_unchanged) const {
  const auto memory = track.reader.statuses() | std::views::transform(&DeviceStatus::memory) |
                      std::ranges::to<std::vector>();
  if (std::exchange(track.memory_then, memory) == memory && !even_if_unchanged) co_return;
  track.promises_read = Clock::now();
  std::vector<std::shared_ptr<Gpu>> devices = track.reader.gpu()->instances();
  devices.push_back(track.reader.gpu());
  std::map<std::string, uint64_t> unpromised;
  for (const std::shared_ptr<Gpu>& device : devices) {
    if (!admission_->HasPromises(device->id())) continue;
    const auto reading = co_await admission_->ReadAvailable(device);
    unpromised[device->id()] = reading ? reading->second : 0;
  }
  track.unpromised_bytes = std::move(unpromised);
}

bool Sampler::Judge(Track& track) const {
  std::vector<DeviceStatus> statuses = track.reader.statuses();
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
    if (!status.memory) continue;
    status.available_bytes = admission_->LessManaged(status.id, status.memory->value.free_bytes);
    if (track.unpromised_bytes.contains(status.id))
      status.available_bytes = std::min(*status.available_bytes, track.unpromised_bytes[status.id]);
  }
  return std::exchange(track.statuses, statuses) != statuses;
}

void Sampler::JudgeAll() {
  bool changed = false;
  for (const std::shared_ptr<Track>& track : tracks_) changed |= Judge(*track);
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
