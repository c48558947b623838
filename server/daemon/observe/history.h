#ifndef GPUKEEPER_SERVER_DAEMON_OBSERVE_HISTORY_H_
#define GPUKEEPER_SERVER_DAEMON_OBSERVE_HISTORY_H_

#include <memory>
#include <set>
#include <string>

#include "server/daemon/runtime/blocking_thread.h"
#include "server/daemon/store/history_file.h"

namespace gpukeeper {

// Writes events and usage to the history file behind the loop, and reads them back.
class History {
 public:
  History(Loop& loop, const std::filesystem::path& folder)
      : file_(std::make_shared<HistoryFile>(folder)), thread_(loop) {}

  // Before the loop runs. It blocks, and logs a failure.
  std::vector<StoredEvent> LoadEvents();
  // Never ends. Writes events at once, and usage every few seconds.
  Async<> Run();

  void Add(StoredEvent event);
  void Add(const UsageKey& key, const UsageAmounts& amounts);
  void NamePod(const std::string& uid, const std::string& name) { unsaved_.pod_names[uid] = name; }

  // Hands all that is unsaved to the file's thread. It is kept for the next try if that fails.
  Async<> Flush(Deadline deadline);
  // With all that has been added so far. Each caller may have only a few under way.
  Async<UsageReport> ReadUsage(std::string caller, WallTime since, UsageReport::Grouping grouping);

 private:
  std::shared_ptr<HistoryFile> file_;
  BlockingThread thread_;
  HistoryChanges unsaved_;
  Wakeup wakeup_;
  bool is_failing_ = false;
  // The callers of the readings under way.
  std::multiset<std::string> readers_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_OBSERVE_HISTORY_H_
