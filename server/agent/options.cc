#include "server/agent/options.h"

#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "common/limits.h"
#include "common/text.h"
#include "common/units.h"
#include "core/wire/frame.h"
#include "server/agent/ranks.h"

namespace gpukeeper::agent {
namespace {

// From GPUKEEPER_LEASE and each GPUKEEPER_LEASE_* that holds a token, which lets several parties
// give a job leases.
std::string ReadLeaseTokens() {
  std::set<std::string> names;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("GPUKEEPER_LEASE_")) names.emplace(text.substr(0, text.find('=')));
  }
  std::string tokens = ReadVariable("GPUKEEPER_LEASE");
  for (const std::string& name : names) {
    const std::string more = ReadVariable(name.c_str());
    if (more.size() == kTokenDigits) tokens += (tokens.empty() ? "" : ",") + more;
  }
  for (char& letter : tokens)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return tokens.substr(0, wire::kMaxTokensBytes);
}

}  // namespace

const Options& Options::Get() {
  static const Options& options = *[] {
    // The workload may change its folder before the agent has to reconnect.
    std::error_code unset;
    const std::string wait = ReadVariable("GPUKEEPER_WAIT");
    auto* read =
        new Options{std::filesystem::absolute(ReadVariable("GPUKEEPER_AGENT_SOCKET"), unset),
                    ReadVariable("GPUKEEPER_ALLOW").substr(0, wire::kMaxAllowBytes),
                    // NOLINTNEXTLINE(concurrency-mt-unsafe): as for the others.
                    std::getenv("GPUKEEPER_ALLOW") != nullptr, ReadLeaseTokens(),
                    !ReadVariable("GPUKEEPER_AGENT_LOG").empty(),
                    !ReadVariable("KUBERNETES_SERVICE_HOST").empty(), FindRankVariable()};
    if (!wait.empty()) read->max_wait = ParseDuration(wait);
    return read;
  }();
  return options;
}

}  // namespace gpukeeper::agent
