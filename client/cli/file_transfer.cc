#include "client/cli/file_transfer.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <format>
#include <fstream>
#include <iostream>
#include <span>
#include <vector>

#include "absl/cleanup/cleanup.h"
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
  const uint64_t size = std::filesystem::file_size(path, not_regular);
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
          "The input is longer than the buffer's room of {} bytes. Its first {} were written.",
          room, done));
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
  if (file == "-") return CopyToStream(client, buffer, offset, length, std::cout);
  std::error_code ignored;
  const std::filesystem::file_status old = std::filesystem::symlink_status(file, ignored);
  // A device, a pipe or a link is written in place.
  const bool replace = !std::filesystem::exists(old) || std::filesystem::is_regular_file(old);
  const std::string path = replace ? std::format("{}.{}.partial", file, getpid()) : file;
  std::ofstream out(path, replace ? std::ios::binary | std::ios::noreplace : std::ios::binary);
  if (!out) return FileError("create", file);
  const absl::Cleanup remove_partial = [&] {
    if (replace) std::filesystem::remove(path, ignored);
  };
  if (std::filesystem::is_regular_file(old))
    std::filesystem::permissions(path, old.permissions(), ignored);
  ABSL_RETURN_IF_ERROR(CopyToStream(client, buffer, offset, length, out));
  out.close();
  if (!out || (replace && std::rename(path.c_str(), file.c_str()) != 0))
    return FileError("write", file);
  return absl::OkStatus();
}

}  // namespace gpukeeper::cli
