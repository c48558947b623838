#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_STORE_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_STORE_H_

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "integrations/kubernetes/dra/cdi.h"

namespace gpukeeper::kubernetes {

// Each claim's two files: its record, which outlasts a reboot, and its CDI file, which need not.
// Both have tokens, so only their owner may read them. Thread-safe, for one call about a claim at a
// time.
class ClaimStore {
 public:
  using Pointer = std::shared_ptr<const ClaimRecord>;

  ClaimStore(std::filesystem::path record_dir, std::filesystem::path cdi_dir, CdiOptions cdi)
      : record_dir_(std::move(record_dir)), cdi_dir_(std::move(cdi_dir)), cdi_(std::move(cdi)) {}

  // Makes the folders, and reads the records. One that is damaged is logged and left alone.
  absl::Status Open();

  // Null if there is none.
  Pointer Find(const std::string& uid) const;
  std::vector<Pointer> All() const;

  absl::Status Save(const ClaimRecord& claim);
  // Leaves a file that is right untouched.
  absl::Status WriteCdiFile(const ClaimRecord& claim) const;
  // These two succeed if there is no such file.
  absl::Status RemoveCdiFile(const std::string& uid) const;
  absl::Status Remove(const std::string& uid);

  const CdiOptions& cdi() const { return cdi_; }

 private:
  std::filesystem::path RecordPath(const std::string& uid) const;
  std::filesystem::path CdiPath(const std::string& uid) const;

  std::filesystem::path record_dir_;
  std::filesystem::path cdi_dir_;
  CdiOptions cdi_;
  mutable std::mutex mutex_;
  // By UID.
  std::map<std::string, Pointer> records_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_STORE_H_
