#ifndef GPUKEEPER_SERVER_DAEMON_API_ACCESS_QUOTA_FILE_H_
#define GPUKEEPER_SERVER_DAEMON_API_ACCESS_QUOTA_FILE_H_

#include <filesystem>
#include <functional>

#include "server/daemon/api/access/watched_files.h"
#include "server/daemon/memory/quotas.h"

namespace gpukeeper {

// Follows the --quotas file. It keeps a copy of the last good version, so that a bad edit which the
// running daemon has ignored does not stop the next one from starting.
class QuotaFile {
 public:
  QuotaFile(Loop& loop, const std::filesystem::path& path, const std::filesystem::path& state_dir,
            std::function<void(Quotas)> on_change)
      : copy_(state_dir / "quotas.accepted"),
        on_change_(std::move(on_change)),
        thread_(loop),
        chores_(loop),
        file_("the quotas in " + path.native(), {path}, std::bind_front(&QuotaFile::Apply, this)) {}

  // The first reading. It blocks.
  Result<> Load();
  // Never ends.
  Async<> Run();
  const WatchedFiles& file() const { return file_; }

 private:
  Result<> Apply(const WatchedFiles::Contents& contents);

  std::filesystem::path copy_;
  std::function<void(Quotas)> on_change_;
  BlockingThread thread_;
  // Writes the copy, and looks up names.
  BlockingThread chores_;
  WatchedFiles file_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_ACCESS_QUOTA_FILE_H_
