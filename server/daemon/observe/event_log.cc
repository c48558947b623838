#include "server/daemon/observe/event_log.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

bool Concerns(const NodeEvent& event, const EventLog::Query& query) {
  return query.gpu.empty() || query.gpu == event.gpu || query.gpu == event.parent ||
         (event.kind == NodeEvent::Kind::kXid && query.parent == event.gpu);
}

}  // namespace

void EventLog::Persist(std::vector<StoredEvent> earlier,
                       std::function<void(const NodeEvent&)> store) {
  std::vector<NodeEvent> own;
  for (const Ring& ring : std::exchange(rings_, {}) | std::views::values)
    own.append_range(ring.events);
  std::ranges::sort(own, {}, &NodeEvent::sequence);
  last_sequence_ = 0;
  for (StoredEvent& stored : earlier) {
    last_sequence_ = earlier_runs_[stored.instance_id] = stored.sequence;
    NodeEvent event{.kind = static_cast<NodeEvent::Kind>(stored.kind),
                    .gpu = stored.gpu,
                    .parent = stored.parent,
                    .sequence = stored.sequence};
    event.detail = std::move(stored);
    rings_[event.kind].events.push_back(std::move(event));
  }
  store_ = std::move(store);
  for (NodeEvent& event : own) Add(std::move(event));
}

void EventLog::Add(NodeEvent event) {
  constexpr size_t kMaxEventBytes = 1024;
  event.sequence = ++last_sequence_;
  event.time = std::chrono::system_clock::now();
  event.message = Printable(event.message, kMaxEventBytes);
  Ring& ring = rings_[event.kind];
  ring.events.push_back(std::move(event));
  if (ring.events.size() > kMaxPerKind) {
    ring.last_dropped = ring.events.front().sequence;
    ring.events.pop_front();
  }
  if (store_) store_(ring.events.back());
  listeners_.Notify();
}

void EventLog::AddXid(const std::string& gpu, const XidReport& report, const std::string& message) {
  Add({.kind = NodeEvent::Kind::kXid, .gpu = gpu, .message = message, .detail = report});
}

void EventLog::AddSuspension(const SuspensionRecord& suspension, const std::string& message) {
  Add({.kind = NodeEvent::Kind::kProcessStateChanged,
       .gpu = suspension.gpu,
       .message = message,
       .detail = suspension,
       .error = suspension.error});
}

void EventLog::AddLease(const LeaseNotice& notice) {
  using enum NodeEvent::Kind;
  constexpr std::array kKinds = {kLeaseChanged,     kLeaseExceeded,  kLimitReached,
                                 kLeaseMemoryTaken, kProcessStrayed, kLeaseNotEnforced};
  Add({.kind = kKinds.at(std::to_underlying(notice.kind)),
       .gpu = notice.lease.gpu,
       .parent = notice.parent,
       .message = notice.message,
       .detail = notice.lease,
       .error = notice.lease.error});
}

void EventLog::AddLending(const LendingNotice& notice) {
  using enum NodeEvent::Kind;
  constexpr std::array kKinds = {kMemoryLent, kMemoryReturned, kProcessWaiting, kProcessStaysAwake};
  Add({.kind = kKinds.at(std::to_underlying(notice.kind)),
       .gpu = notice.gpu,
       .message = notice.message,
       .detail = notice.loan});
}

Result<std::pair<uint64_t, bool>> EventLog::ParseCursor(const std::string& cursor) const {
  if (cursor.empty() || cursor == "now")
    return std::pair(cursor.empty() ? 0 : last_sequence_, false);
  const std::vector<std::string_view> parts = SplitText(cursor, ":");
  const std::optional<uint64_t> sequence = parts.size() == 2 ? ParseNumber(parts[1]) : std::nullopt;
  if (!sequence || (parts[0] == instance_id_ && *sequence > last_sequence_)) {
    return Fail(Reason::kInvalidArgument,
                "cursor must be one from a response, 'now' or empty, but is {}.", Quoted(cursor));
  }
  if (parts[0] == instance_id_) return std::pair(*sequence, false);
  // A crash may have lost that run's last events, whose numbers later ones then took.
  const auto run = earlier_runs_.find(parts[0]);
  return std::pair(run == earlier_runs_.end() ? 0 : std::min(*sequence, run->second), true);
}

Result<EventLog::Page> EventLog::Read(const Query& query) const {
  GK_ASSIGN(const auto start, ParseCursor(query.cursor));
  const uint64_t after = start.first;
  Page page{.missed = start.second};
  for (const auto& [kind, ring] : rings_) {
    if (!query.kinds.empty() && !query.kinds.contains(kind)) continue;
    page.missed |= !query.cursor.empty() && ring.last_dropped > after;
    size_t taken = 0;
    for (auto event = std::ranges::upper_bound(ring.events, after, {}, &NodeEvent::sequence);
         event != ring.events.end() && taken <= query.most; ++event) {
      if (!Concerns(*event, query)) continue;
      page.events.push_back(&*event);
      ++taken;
    }
  }
  std::ranges::sort(page.events, {}, &NodeEvent::sequence);
  page.has_more = page.events.size() > query.most;
  if (page.has_more) page.events.resize(query.most);
  page.cursor = std::format("{}:{}", instance_id_,
                            page.has_more ? page.events.back()->sequence : last_sequence_);
  return page;
}

}  // namespace gpukeeper
