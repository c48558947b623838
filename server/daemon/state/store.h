#ifndef GPUKEEPER_SERVER_DAEMON_STATE_STORE_H_
#define GPUKEEPER_SERVER_DAEMON_STATE_STORE_H_

#include <filesystem>

#include "server/daemon/state/database.h"
#include "server/daemon/state/journal.h"
#include "server/daemon/state/node_record.h"

namespace gpukeeper {

// The kernel's id of this boot.
std::string ReadBootId();

// The state file, which no other daemon can use while this object lives. Its calls block.
class Store {
 public:
  static constexpr int64_t kSchemaVersion = 1;

  struct Contents {
    NodeRecord node;
    Journal journal;
  };

  struct Footprint {
    uint64_t device = 0;
    uint64_t inode = 0;
    int64_t bytes = 0;
    int64_t modified_s = 0;
    int64_t modified_ns = 0;
    bool operator==(const Footprint&) const = default;
  };

  // Creates the folder and the file if need be. A file that is damaged, newer or another
  // program's is refused and left as it is.
  static Result<Store> Open(const std::filesystem::path& folder,
                            const std::string& boot_id = ReadBootId());
  // An empty one that ends with this object.
  static Result<Store> InMemory();

  // What the file held when it was opened.
  const Contents& found() const { return found_; }
  // All or nothing, and on the disk when it returns.
  Result<> Save(const std::optional<NodeRecord>& record, const JournalChanges& changes = {});

 private:
  Store(std::filesystem::path file, Database database, Contents found)
      : file_(std::move(file)), database_(std::move(database)), found_(std::move(found)) {}

  std::filesystem::path file_;
  Database database_;
  Contents found_;
  // As the last write left the file.
  Footprint footprint_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STATE_STORE_H_
