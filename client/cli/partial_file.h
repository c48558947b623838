#ifndef GPUKEEPER_CLIENT_CLI_PARTIAL_FILE_H_
#define GPUKEEPER_CLIENT_CLI_PARTIAL_FILE_H_

#include <string>

namespace gpukeeper::cli {

// The name of a file that will replace `target` once it is whole. Otherwise it is removed, also
// when a signal ends the program. One at a time.
class PartialFile {
 public:
  explicit PartialFile(std::string target);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const std::string& path() const { return path_; }

  // Syncs the file and puts it in place. On failure, errno says why.
  bool Commit() const;

 private:
  std::string target_;
  std::string path_;
};

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_PARTIAL_FILE_H_
