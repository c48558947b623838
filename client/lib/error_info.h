#ifndef GPUKEEPER_CLIENT_LIB_ERROR_INFO_H_
#define GPUKEEPER_CLIENT_LIB_ERROR_INFO_H_

#include <map>
#include <string>

namespace gpukeeper::internal {

// As google.rpc.ErrorInfo.
struct ErrorInfo {
  std::string reason;
  std::map<std::string, std::string> metadata;
};

// From a serialized google.rpc.Status. Empty if it has none.
ErrorInfo ReadErrorInfo(const std::string& status);

}  // namespace gpukeeper::internal

#endif  // GPUKEEPER_CLIENT_LIB_ERROR_INFO_H_
