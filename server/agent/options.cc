#include "server/agent/options.h"

#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "common/text.h"
#include "common/units.h"
#include "core/wire/frame.h"
#include "server/agent/ranks.h"

namespace gpukeeper::agent {

const Options& Options::Get() {
  static const Options& options = *[] {
    // The workload may change its folder before the agent has to reconnect.
    std::error_code unset;
    std::string tokens = ReadVariable("GPUKEEPER_LEASE").substr(0, wire::kMaxTokensBytes);
    for (char& letter : tokens)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const std::string wait = ReadVariable("GPUKEEPER_WAIT");
    auto* read =
        new Options{std::filesystem::absolute(ReadVariable("GPUKEEPER_AGENT_SOCKET"), unset),
                    ReadVariable("GPUKEEPER_ALLOW").substr(0, wire::kMaxAllowBytes),
                    // NOLINTNEXTLINE(concurrency-mt-unsafe): as for the others.
                    std::getenv("GPUKEEPER_ALLOW") != nullptr, tokens,
                    !ReadVariable("GPUKEEPER_AGENT_LOG").empty(),
                    !ReadVariable("KUBERNETES_SERVICE_HOST").empty(), FindRankVariable()};
    if (!wait.empty()) read->max_wait = ParseDuration(wait);
    return read;
  }();
  return options;
}

}  // namespace gpukeeper::agent
