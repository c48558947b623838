#include "integrations/kubernetes/dra/claim_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <ranges>
#include <string>
#include <system_error>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "common/format.h"
#include "core/base/owned_file.h"
#include "core/base/text_file.h"
#include "google/protobuf/util/json_util.h"

namespace gpukeeper::kubernetes {
namespace {

namespace fs = std::filesystem;

absl::Status FileError(std::string_view verb, const fs::path& path, int number = errno) {
  return absl::UnavailableError(std::format("Cannot {} {}: {}.", verb, path.native(),
                                            std::generic_category().message(number)));
}

absl::Status WriteAtomically(const fs::path& path, const google::protobuf::Message& message) {
  std::string text;
  ABSL_RETURN_IF_ERROR(
      google::protobuf::util::MessageToJsonString(message, &text, {.add_whitespace = true}));
  if (ReadTextFile(path) == text) return absl::OkStatus();
  // A container runtime reads every file there whose name ends with .json.
  const std::string partial = path.native() + ".partial";
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (descriptor < 0) return FileError("write", path);
  const OwnedFile file = OwnFile(descriptor);
  // A short write sets no error.
  errno = ENOSPC;
  if (write(descriptor, text.data(), text.size()) == std::ssize(text) && fsync(descriptor) == 0 &&
      std::rename(partial.c_str(), path.c_str()) == 0)
    return absl::OkStatus();
  const absl::Status failure = FileError("write", path);
  unlink(partial.c_str());
  return failure;
}

absl::Status RemoveFile(const fs::path& path) {
  unlink((path.native() + ".partial").c_str());
  return unlink(path.c_str()) == 0 || errno == ENOENT ? absl::OkStatus()
                                                      : FileError("remove", path);
}

}  // namespace

fs::path ClaimStore::RecordPath(const std::string& uid) const {
  return record_dir_ / (uid + ".json");
}

fs::path ClaimStore::CdiPath(const std::string& uid) const {
  return cdi_dir_ / ("gpukeeper-claim-" + uid + ".json");
}

absl::Status ClaimStore::Open() {
  std::error_code error;
  for (const fs::path& folder : {record_dir_, cdi_dir_}) {
    fs::create_directories(folder, error);
    if (error) return FileError("make", folder, error.value());
  }
  const std::scoped_lock lock(mutex_);
  for (fs::directory_iterator entry(record_dir_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != ".json") continue;
    const auto claim = std::make_shared<ClaimRecord>();
    const absl::Status read = google::protobuf::util::JsonStringToMessage(
        ReadTextFile(entry->path()).value_or(""), claim.get(), {.ignore_unknown_fields = true});
    if (read.ok() && entry->path() == RecordPath(claim->uid())) {
      records_[claim->uid()] = claim;
    } else {
      LOG(WARNING) << entry->path().native()
                   << " is damaged. Its claim's leases are not renewed until it is prepared again.";
    }
  }
  return error ? FileError("read", record_dir_, error.value()) : absl::OkStatus();
}

ClaimStore::Pointer ClaimStore::Find(const std::string& uid) const {
  const std::scoped_lock lock(mutex_);
  const auto found = records_.find(uid);
  return found == records_.end() ? nullptr : found->second;
}

std::vector<ClaimStore::Pointer> ClaimStore::All() const {
  const std::scoped_lock lock(mutex_);
  return records_ | std::views::values | std::ranges::to<std::vector>();
}

absl::Status ClaimStore::Save(const ClaimRecord& claim) {
  ABSL_RETURN_IF_ERROR(WriteAtomically(RecordPath(claim.uid()), claim));
  const std::scoped_lock lock(mutex_);
  records_[claim.uid()] = std::make_shared<const ClaimRecord>(claim);
  return absl::OkStatus();
}

absl::Status ClaimStore::WriteCdiFile(const ClaimRecord& claim) const {
  return WriteAtomically(CdiPath(claim.uid()), CdiSpecOf(claim, cdi_));
}

absl::Status ClaimStore::RemoveCdiFile(const std::string& uid) const {
  return RemoveFile(CdiPath(uid));
}

absl::Status ClaimStore::Remove(const std::string& uid) {
  ABSL_RETURN_IF_ERROR(RemoveFile(RecordPath(uid)));
  const std::scoped_lock lock(mutex_);
  records_.erase(uid);
  return absl::OkStatus();
}

}  // namespace gpukeeper::kubernetes
