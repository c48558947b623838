#include "server/agent/options.h"

#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>

#include "common/limits.h"
#include "common/permissions.h"
#include "common/text.h"
#include "common/units.h"
#include "core/wire/frame.h"
#include "server/agent/ranks.h"

namespace gpukeeper::agent {
namespace {

// Such variables let several parties each give a job a lease, and say what it allows.
std::set<std::string> VariablesStartingWith(std::string_view prefix) {
  std::set<std::string> names;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with(prefix)) names.emplace(text.substr(0, text.find('=')));
  }
  return names;
}

// Empty if the job has said nothing, which leaves it to the daemon.
std::optional<std::string> ReadAllowed() {
  const std::set<std::string> names = VariablesStartingWith("GPUKEEPER_ALLOW_");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): as for the other variables.
  if (names.empty() && std::getenv("GPUKEEPER_ALLOW") == nullptr) return std::nullopt;
  const std::string own = ReadVariable("GPUKEEPER_ALLOW");
  if (names.empty()) return own.substr(0, wire::kMaxAllowBytes);
  std::set<Permission> granted = Permissions::Parse(own).granted;
  for (const std::string& name : names)
    granted.merge(Permissions::Parse(ReadVariable(name.c_str())).granted);
  std::string text;
  for (const Permission permission : granted)
    text.append(text.empty() ? "" : ",")
        .append(kPermissionNames.at(static_cast<size_t>(permission)));
  return text;
}

std::string ReadLeaseTokens() {
  std::string tokens = ReadVariable("GPUKEEPER_LEASE");
  for (const std::string& name : VariablesStartingWith("GPUKEEPER_LEASE_")) {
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
    const std::optional<std::string> allowed = ReadAllowed();
    auto* read =
        new Options{std::filesystem::absolute(ReadVariable("GPUKEEPER_AGENT_SOCKET"), unset),
                    allowed.value_or(""),
                    allowed.has_value(),
                    ReadLeaseTokens(),
                    !ReadVariable("GPUKEEPER_AGENT_LOG").empty(),
                    !ReadVariable("KUBERNETES_SERVICE_HOST").empty(),
                    FindRankVariable()};
    if (!wait.empty()) read->max_wait = ParseDuration(wait);
    return read;
  }();
  return options;
}

}  // namespace gpukeeper::agent
