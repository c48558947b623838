#include "client/cli/file_transfer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <format>
#include <fstream>
#include <iostream>
#include <span>
#include <vector>

#include "client/cli/partial_file.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

// What is held in memory at a time.
constexpr uint64_t kSliceBytes = 32 << 20;

absl::Status FileError(std::string_view attempt, const std::string& file) {
  return absl::UnknownError(
      std::format("Could not {} '{}': {}.", attempt, file, std::generic_category().message(errno)));
}

// For the slice that begins `done` bytes into a copy of `total`.
TransferOptions ForSlice(ProgressLine& progress, uint64_t offset, uint64_t done, uint64_t total) {
  return {offset + done, [&progress, done, total](uint64_t more, uint64_t /*slice*/) {
            progress.Show(std::format("{}  {} of {}", Bar(done + more, total),
                                      FormatBytes(done + more), FormatBytes(total)));
          }};
}

absl::Status CopyToStream(const Client& client, const v1::Buffer& buffer, uint64_t offset,
                          uint64_t length, std::ostream& out) {
  ProgressLine progress;
  std::vector<char> slice;
  for (uint64_t done = 0; done < length && out; done += slice.size()) {
    slice.resize(std::min(kSliceBytes, length - done));
    ABSL_RETURN_IF_ERROR(
        client.Download(buffer.name(), slice, ForSlice(progress, offset, done, length)));
    out.write(slice.data(), std::ssize(slice)).flush();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> CopyFromFile(const Client& client, const v1::Buffer& buffer,
                                      uint64_t offset, const std::string& file) {
  const std::string path = file == "-" ? "/dev/stdin" : file;
  std::ifstream opened;
  if (file != "-") opened.open(path, std::ios::binary);
  std::istream& in = file == "-" ? std::cin : opened;
  if (!in) return FileError("open", file);

  const uint64_t room = buffer.size_bytes() - offset;
  std::error_code not_regular;
  uint64_t size = std::filesystem::file_size(path, not_regular);
  // Another program may have read the start of standard input.
  if (file == "-" && !not_regular)
    size -= std::min<uint64_t>(size, lseek(STDIN_FILENO, 0, SEEK_CUR));
  if (!not_regular && size > room) {
    return absl::OutOfRangeError(
        std::format("'{}' has {} bytes, and the buffer has room for {}.", file, size, room));
  }
  ProgressLine progress;
  std::vector<char> slice(kSliceBytes);
  uint64_t done = 0;
  while (in) {
    const uint64_t count = in.read(slice.data(), std::ssize(slice)).gcount();
    if (in.bad()) return FileError("read", file);
    if (count > room - done) {
      return absl::OutOfRangeError(std::format(
          "The input is longer than the buffer's room of {} bytes. {} of it was written.", room,
          done == 0 ? "None" : "The first " + FormatBytes(done)));
    }
    ABSL_RETURN_IF_ERROR(
        client.Upload(buffer.name(), std::span(slice).first(count),
                      ForSlice(progress, offset, done, not_regular ? room : size)));
    done += count;
  }
  return done;
}

absl::Status CopyToFile(const Client& client, const v1::Buffer& buffer, uint64_t offset,
                        uint64_t length, const std::string& file) {
  if (file == "-") return CopyToStream(client, buffer, offset, length, Out());
  std::error_code ignored;
  const std::filesystem::file_status old = std::filesystem::status(file, ignored);
  const bool is_regular = std::filesystem::is_regular_file(old);
  if (std::filesystem::exists(old) && !is_regular) {  // A device or a pipe.
    std::ofstream out(file, std::ios::binary);
    if (!out) return FileError("open", file);
    ABSL_RETURN_IF_ERROR(CopyToStream(client, buffer, offset, length, out));
    return out ? absl::OkStatus() : FileError("write", file);
  }
  if (is_regular && access(file.c_str(), W_OK) != 0) return FileError("write", file);

  const std::string target = is_regular ? std::filesystem::canonical(file, ignored).string() : file;
  const PartialFile partial(target);
  std::ofstream out(partial.path(), std::ios::binary | std::ios::noreplace);
  if (!out) return FileError("create", file);
  if (is_regular) std::filesystem::permissions(partial.path(), old.permissions(), ignored);
  ABSL_RETURN_IF_ERROR(CopyToStream(client, buffer, offset, length, out));
  out.close();
  return out && partial.Commit() ? absl::OkStatus() : FileError("write", file);
}

bool IsStandardOutput(const std::string& file) {
  struct stat named{};
  struct stat output{};
  return stat(file.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
         named.st_dev == output.st_dev && named.st_ino == output.st_ino;
}

}  // namespace gpukeeper::cli
