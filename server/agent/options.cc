#include "server/agent/options.h"

#include <cstdlib>
#include <filesystem>

namespace gpukeeper::agent {

const Options& Options::Get() {
  static const Options& options = *[] {
    const auto read = [](const char* name) {
      const char* value = secure_getenv(name);
      return std::string(value != nullptr ? value : "");
    };
    constexpr size_t kLongestAllow = 256;
    // The workload may change its folder before the agent has to reconnect.
    std::error_code unset;
    return new Options{std::filesystem::absolute(read("GPUKEEPER_AGENT_SOCKET"), unset),
                       read("GPUKEEPER_ALLOW").substr(0, kLongestAllow),
                       !read("GPUKEEPER_AGENT_LOG").empty()};
  }();
  return options;
}

}  // namespace gpukeeper::agent
