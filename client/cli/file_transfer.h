#ifndef GPUKEEPER_CLIENT_CLI_FILE_TRANSFER_H_
#define GPUKEEPER_CLIENT_CLI_FILE_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

// These copy between a buffer and a file of any size, with progress on a terminal.
// The file "-" is standard input or output.

// Returns the bytes copied.
absl::StatusOr<uint64_t> CopyFromFile(const Client& client, const v1::Buffer& buffer,
                                      uint64_t offset, const std::string& file);

// The range must lie in the buffer. A regular file is replaced only once the copy is whole.
absl::Status CopyToFile(const Client& client, const v1::Buffer& buffer, uint64_t offset,
                        uint64_t length, const std::string& file);

// As /dev/stdout is.
bool IsStandardOutput(const std::string& file);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FILE_TRANSFER_H_
