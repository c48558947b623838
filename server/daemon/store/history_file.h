#ifndef GPUKEEPER_SERVER_DAEMON_STORE_HISTORY_FILE_H_
#define GPUKEEPER_SERVER_DAEMON_STORE_HISTORY_FILE_H_

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/store/database.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

struct StoredEvent {
  uint64_t sequence = 0;
  int kind = 0;
  // Of the daemon that made it.
  std::string instance_id;
  std::string gpu;
  std::string parent;
  // A serialized gpukeeper.v1.Event.
  std::string bytes;
};

struct UsageKey {
  std::chrono::sys_time<std::chrono::hours> hour;
  std::string owner;
  // As Holder::JobKey.
  std::string job;
  std::string gpu;

  auto operator<=>(const UsageKey&) const = default;
};

// In MiB times seconds.
struct UsageAmounts {
  double leased = 0;
  double used = 0;
  double idle = 0;
};

struct HistoryChanges {
  std::vector<StoredEvent> events;
  // To be added to what is stored.
  std::map<UsageKey, UsageAmounts> usage;
  // By UID.
  std::map<std::string, std::string> pod_names;
};

struct UsageReport {
  enum class Grouping { kOwner, kPod, kGpu, kJob };
  static constexpr size_t kMaxRows = 10'000;

  // The largest first.
  std::vector<std::pair<std::string, UsageAmounts>> rows;
  std::optional<WallTime> start_time;
  bool truncated = false;
};

// history.db, with past events and usage. It is apart from state.db, so that no trouble with it can
// hold up a lease. Its calls block. For one thread at a time.
class HistoryFile {
 public:
  static constexpr size_t kMaxEventsPerKind = 1024;
  static constexpr int64_t kMaxUsageRows = 500'000;
  static constexpr std::chrono::days kMaxUsageAge{400};

  explicit HistoryFile(const std::filesystem::path& folder) : file_(folder / "history.db") {}

  // Oldest first.
  Result<std::vector<StoredEvent>> LoadEvents();
  // Also drops the oldest of what is beyond the limits.
  Result<> Save(const HistoryChanges& changes);
  Result<UsageReport> ReadUsage(WallTime since, UsageReport::Grouping grouping);

 private:
  // Opens it, unless the file that is open is still there. One that is damaged is moved aside.
  Result<const Database*> Open();
  Result<Database> OpenAndCheck() const;
  Result<> DropOldUsage(const Database& database, const UsageKey& newest);

  std::filesystem::path file_;
  std::optional<Database> database_;
  std::chrono::sys_time<std::chrono::hours> last_pruned_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STORE_HISTORY_FILE_H_
