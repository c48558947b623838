#include "server/agent/noted_limits.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/text_file.h"
#include "core/gate/limit_notes.h"
#include "core/wire/file_passing.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/lease_link.h"
#include "server/agent/options.h"

namespace gpukeeper::agent {
namespace {

// The kubelet puts a pod's UID into the paths of its cgroup and of its mounts.
std::string ReadPodPaths() {
  if (!Options::Get().is_in_pod) return "";
  std::string paths = ReadTextFile("/proc/self/cgroup").value_or("");
  std::ranges::replace(paths, '_', '-');
  const std::string mounts = ReadTextFile("/proc/self/mountinfo").value_or("");
  for (const std::string_view mount : SplitText(mounts, "\n")) {
    if (mount.contains(" /etc/hosts ")) paths += mount;
  }
  return paths;
}

}  // namespace

void ApplyNotedLimits(const std::filesystem::path& agent_socket) {
  const std::string& tokens = Options::Get().lease_tokens;
  const std::string pod_paths = ReadPodPaths();
  if (tokens.empty() && pod_paths.empty()) return;
  const std::scoped_lock new_leases(MutexOfNewLeases());
  std::map<std::string, std::vector<std::pair<std::string, std::optional<LeaseShare::Files>>>>
      by_gpu;
  size_t count = 0;
  for (const LimitNote& note : LimitNotes::ReadBeside(agent_socket)) {
    if (!tokens.contains(note.token_prefix) &&
        (note.pod_uid.empty() || !pod_paths.contains(note.pod_uid)))
      continue;
    Result<Ledger> ledger = Ledger::Create();
    if (!ledger || ++count > wire::kMaxJoinedLeases) break;
    ledger->data().limit_bytes = note.limit_bytes;
    // No lease has such a key, so the daemon replaces this ledger with the real one.
    const std::string key = "note " + note.token_prefix;
    by_gpu[note.gpu].emplace_back(key, LeaseShare::Files{key, note.gpu, false, *std::move(ledger)});
  }
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  if (accounts.board || accounts.has_leases || by_gpu.empty()) return;
  for (auto& [gpu, leases] : by_gpu) accounts.gpus[gpu].SetLeases(std::move(leases));
  accounts.OnFilesChanged();
}

}  // namespace gpukeeper::agent
