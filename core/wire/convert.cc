#include "core/wire/convert.h"

#include <algorithm>
#include <memory>

#include "core/base/text_file.h"

namespace gpukeeper::wire {
namespace {

// Both sides name these fields alike, so one list serves both directions.
template <typename To, typename From>
To CopyProperties(const From& from) {
  return {
      .uuid = from.uuid,
      .multiprocessor_count = from.multiprocessor_count,
      .max_threads_per_multiprocessor = from.max_threads_per_multiprocessor,
      .max_threads_per_block = from.max_threads_per_block,
      .warp_size = from.warp_size,
      .l2_cache_bytes = from.l2_cache_bytes,
      .max_persisting_l2_cache_bytes = from.max_persisting_l2_cache_bytes,
      .supports_pools = from.supports_pools,
      .supports_managed_memory = from.supports_managed_memory,
  };
}

// An agent may send any bytes, and its text goes on into logs and Protobuf strings.
std::string Name(const std::string& text) {
  std::string name = Printable(text, kMaxIdLength);
  std::ranges::replace(name, '/', '?');
  return name;
}
std::string Sentence(const std::string& text) {
  constexpr size_t kMax = 1000;
  return Printable(text, kMax);
}

// Leaves out the keys of later releases.
template <typename Specs>
auto KnownSettings(const std::vector<Setting>& settings, const Specs& specs) {
  Settings<decltype(specs[0].key)> out;
  for (const Setting& setting : settings) {
    if (setting.key() < specs.size()) out[specs[setting.key()].key] = setting.value();
  }
  return out;
}

template <typename Specs>
auto AllSettings(const std::vector<Setting>& settings, const Specs& specs)
    -> Result<decltype(KnownSettings(settings, specs))> {
  auto known = KnownSettings(settings, specs);
  if (known.size() == settings.size()) return known;
  return Fail(Reason::kUnsupported,
              "The process is too old to know one of these settings. Restart it.");
}

// How far this process's time namespace sets its monotonic clock ahead of the host's.
std::chrono::nanoseconds ClockOffset() {
  static const std::chrono::nanoseconds kOffset = [] {
    const std::string offsets = ReadTextFile("/proc/self/timens_offsets").value_or("");
    std::vector<std::string_view> words = WordsAfter(offsets, "monotonic");
    words.resize(2);
    return std::chrono::seconds(ParseNumber<int64_t>(words[0]).value_or(0)) +
           std::chrono::nanoseconds(ParseNumber<int64_t>(words[1]).value_or(0));
  }();
  return kOffset;
}

DeviceT Pack(const cuda::DeviceProperties& device) { return CopyProperties<DeviceT>(device); }

cuda::DeviceProperties Unpack(const DeviceT& device) {
  auto out = CopyProperties<cuda::DeviceProperties>(device);
  out.uuid = Name(out.uuid);
  return out;
}

PoolT Pack(const PoolInfo& pool) {
  return {
      .id = pool.id,
      .current = pool.current,
      .max_size_bytes = pool.max_size_bytes,
      .settings = ToWire(pool.settings),
      .reserved_bytes = pool.usage.reserved_bytes,
      .reserved_peak_bytes = pool.usage.reserved_peak_bytes,
      .used_bytes = pool.usage.used_bytes,
      .used_peak_bytes = pool.usage.used_peak_bytes,
  };
}

PoolInfo Unpack(const PoolT& pool) {
  return {Name(pool.id),
          pool.current,
          pool.max_size_bytes,
          KnownSettings(pool.settings, cuda::kPoolSettingSpecs),
          {pool.reserved_bytes, pool.reserved_peak_bytes, pool.used_bytes, pool.used_peak_bytes}};
}

BufferT Pack(const BufferInfo& buffer) {
  BufferT out;
  out.id = buffer.id;
  out.kind = std::to_underlying(buffer.spec.kind);
  out.size_bytes = buffer.spec.size_bytes;
  out.pool = buffer.spec.pool;
  if (const std::optional<AdviceInfo>& advice = buffer.advice) {
    out.advice = std::make_unique<RangeAdviceT>();
    out.advice->read_mostly = advice->read_mostly;
    out.advice->preferred_location = advice->preferred_location;
    out.advice->last_prefetch_location = advice->last_prefetch_location;
    for (const std::string& location : advice->accessed_by)
      out.advice->accessed_by.push_back(std::make_unique<PlaceT>(PlaceT{.location = location}));
  }
  return out;
}

BufferInfo Unpack(const BufferT& buffer) {
  BufferInfo out{Name(buffer.id),
                 {static_cast<BufferKind>(buffer.kind), buffer.size_bytes, Name(buffer.pool)}};
  if (const auto& advice = buffer.advice) {
    out.advice = {advice->read_mostly,
                  Name(advice->preferred_location),
                  {},
                  Name(advice->last_prefetch_location)};
    for (const auto& place : advice->accessed_by)
      out.advice->accessed_by.push_back(Name(place->location));
  }
  return out;
}

ReleasedT Pack(const Release& release) {
  return {.gpu = release.gpu,
          .source = std::to_underlying(release.source),
          .id = release.id,
          .cached_bytes = release.cached_bytes,
          .released_bytes = release.released_bytes,
          .note = release.note};
}

Release Unpack(const ReleasedT& release) {
  return {Name(release.gpu),      static_cast<Release::Source>(release.source),
          Name(release.id),       release.cached_bytes,
          release.released_bytes, Sentence(release.note)};
}

ActivityT Pack(const CudaActivity& activity) {
  ActivityT out;
  if (activity.last_call) out.last_call_ns = ToWire(*activity.last_call);
  return out;
}
CudaActivity Unpack(const ActivityT& activity) {
  CudaActivity out;
  if (activity.last_call_ns) {
    out.last_call = std::min(DeadlineFromWire(std::max<int64_t>(*activity.last_call_ns, 0)),
                             std::chrono::steady_clock::now());
  }
  return out;
}

WorkloadInfo Unpack(const WorkloadT& workload) {
  WorkloadInfo out{.has_unseen_caches = workload.has_unseen_caches};
  if (workload.activity) out.activity = Unpack(*workload.activity);
  for (const auto& item : workload.items)
    out.contexts.push_back({Unpack(*item->device), item->cached_bytes});
  return out;
}

ContextInfo Unpack(const ContextT& context) {
  return {context.api_version, Unpack(*context.device)};
}
cuda::Limits Unpack(const LimitListT& limits) {
  return KnownSettings(limits.items, cuda::kLimitSpecs);
}
TrimResult Unpack(const TrimmedT& trimmed) {
  return {trimmed.released_bytes, Unpack(*trimmed.pool)};
}
std::vector<uint8_t> Unpack(const BytesT& bytes) { return bytes.data; }
ProbeTimes Unpack(const ProbedT& probed) {
  using std::chrono::nanoseconds;
  return {nanoseconds(probed.copy_to_device_ns), nanoseconds(probed.kernel_ns),
          nanoseconds(probed.copy_to_host_ns)};
}
cuda::CheckpointState Unpack(const ProcessStateT& process) {
  return static_cast<cuda::CheckpointState>(process.state);
}

void Unpack(const DoneT& /*done*/) {}

template <typename List>
  requires requires(List list) { *list.items[0]; }
auto Unpack(const List& list) {
  std::vector<decltype(Unpack(*list.items[0]))> out;
  out.reserve(list.items.size());
  for (const auto& item : list.items) out.push_back(Unpack(*item));
  return out;
}

template <typename Table>
AnswerUnion Holding(Table table) {
  AnswerUnion answer;
  answer.Set(std::move(table));
  return answer;
}

template <typename List, typename Item>
AnswerUnion HoldingList(const std::vector<Item>& items) {
  List list;
  for (const Item& item : items)
    list.items.push_back(std::make_unique<decltype(Pack(item))>(Pack(item)));
  return Holding(std::move(list));
}

template <typename Table>
Result<const Table*> Expect(const AnswerUnion& answer, const Table* table) {
  GK_TRY(CheckAnswer(answer));
  if (table != nullptr) return table;
  return Fail(Reason::kInternal, "The process gave an answer that does not fit the call.");
}

}  // namespace

int64_t ToWire(std::chrono::steady_clock::time_point deadline) {
  if (deadline == std::chrono::steady_clock::time_point::max()) return INT64_MAX;
  return (deadline.time_since_epoch() - ClockOffset()).count();
}

std::chrono::steady_clock::time_point DeadlineFromWire(int64_t nanoseconds) {
  if (nanoseconds == INT64_MAX) return std::chrono::steady_clock::time_point::max();
  return std::chrono::steady_clock::time_point(std::chrono::nanoseconds(nanoseconds) +
                                               ClockOffset());
}

Result<cuda::Limits> LimitsFromWire(const std::vector<Setting>& settings) {
  return AllSettings(settings, cuda::kLimitSpecs);
}

Result<cuda::PoolSettings> PoolSettingsFromWire(const std::vector<Setting>& settings) {
  return AllSettings(settings, cuda::kPoolSettingSpecs);
}

AnswerUnion ToAnswer() { return Holding(DoneT{}); }

AnswerUnion ToAnswer(const std::vector<cuda::DeviceProperties>& devices) {
  return HoldingList<DeviceListT>(devices);
}

AnswerUnion ToAnswer(const ContextInfo& context) {
  ContextT out;
  out.api_version = context.api_version;
  out.device = std::make_unique<DeviceT>(Pack(context.device));
  return Holding(std::move(out));
}

AnswerUnion ToAnswer(const cuda::Limits& limits) {
  return Holding(LimitListT{.items = ToWire(limits)});
}

AnswerUnion ToAnswer(const PoolInfo& pool) { return Holding(Pack(pool)); }

AnswerUnion ToAnswer(const std::vector<PoolInfo>& pools) { return HoldingList<PoolListT>(pools); }

AnswerUnion ToAnswer(const TrimResult& trimmed) {
  TrimmedT out;
  out.released_bytes = trimmed.released_bytes;
  out.pool = std::make_unique<PoolT>(Pack(trimmed.pool));
  return Holding(std::move(out));
}

AnswerUnion ToAnswer(const ProbeTimes& times) {
  return Holding(ProbedT{.copy_to_device_ns = times.copy_to_device.count(),
                         .kernel_ns = times.kernel.count(),
                         .copy_to_host_ns = times.copy_to_host.count()});
}

AnswerUnion ToAnswer(cuda::CheckpointState state) {
  return Holding(ProcessStateT{.state = std::to_underlying(state)});
}

AnswerUnion ToAnswer(const BufferInfo& buffer) { return Holding(Pack(buffer)); }

AnswerUnion ToAnswer(const std::vector<BufferInfo>& buffers) {
  return HoldingList<BufferListT>(buffers);
}

AnswerUnion ToAnswer(const std::vector<uint8_t>& bytes) { return Holding(BytesT{.data = bytes}); }

AnswerUnion ToAnswer(const CudaActivity& activity) { return Holding(Pack(activity)); }

AnswerUnion ToAnswer(const WorkloadInfo& workload) {
  WorkloadT out;
  out.has_unseen_caches = workload.has_unseen_caches;
  out.activity = std::make_unique<ActivityT>(Pack(workload.activity));
  for (const WorkloadContext& context : workload.contexts) {
    WorkloadDeviceT& item = *out.items.emplace_back(std::make_unique<WorkloadDeviceT>());
    item.device = std::make_unique<DeviceT>(Pack(context.device));
    item.cached_bytes = context.cached_bytes;
  }
  return Holding(std::move(out));
}

AnswerUnion ToAnswer(const std::vector<Release>& releases) {
  return HoldingList<ReleasedListT>(releases);
}

ReplyT ToReply(uint64_t id, Result<AnswerUnion> answer) {
  if (answer) return {.id = id, .answer = *std::move(answer)};
  const Error& error = answer.error();
  return {.id = id,
          .answer = Holding(FailureT{.reason = std::to_underlying(error.reason),
                                     .message = error.message,
                                     .driver_error = error.driver_error})};
}

Result<> CheckAnswer(const AnswerUnion& answer) {
  const FailureT* failure = answer.AsFailure();
  if (failure == nullptr) return {};
  const bool known = failure->reason <= std::to_underlying(Reason::kLast);
  return std::unexpected(Error{known ? static_cast<Reason>(failure->reason) : Reason::kInternal,
                               Sentence(failure->message), Name(failure->driver_error)});
}

#define GPUKEEPER_ANSWER(Type, Table)                                           \
  template <>                                                                   \
  Result<Type> FromAnswer(const AnswerUnion& answer) {                          \
    return Expect(answer, answer.As##Table()).transform([](const auto* table) { \
      return Unpack(*table);                                                    \
    });                                                                         \
  }
GPUKEEPER_ANSWER(void, Done)
GPUKEEPER_ANSWER(std::vector<cuda::DeviceProperties>, DeviceList)
GPUKEEPER_ANSWER(ContextInfo, Context)
GPUKEEPER_ANSWER(cuda::Limits, LimitList)
GPUKEEPER_ANSWER(PoolInfo, Pool)
GPUKEEPER_ANSWER(std::vector<PoolInfo>, PoolList)
GPUKEEPER_ANSWER(TrimResult, Trimmed)
GPUKEEPER_ANSWER(BufferInfo, Buffer)
GPUKEEPER_ANSWER(std::vector<BufferInfo>, BufferList)
GPUKEEPER_ANSWER(std::vector<uint8_t>, Bytes)
GPUKEEPER_ANSWER(CudaActivity, Activity)
GPUKEEPER_ANSWER(WorkloadInfo, Workload)
GPUKEEPER_ANSWER(std::vector<Release>, ReleasedList)
GPUKEEPER_ANSWER(ProbeTimes, Probed)
GPUKEEPER_ANSWER(cuda::CheckpointState, ProcessState)
#undef GPUKEEPER_ANSWER

}  // namespace gpukeeper::wire
