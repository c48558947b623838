#ifndef GPUKEEPER_CORE_GATE_LIMIT_NOTES_H_
#define GPUKEEPER_CORE_GATE_LIMIT_NOTES_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/error.h"

namespace gpukeeper {

// What a job that starts while no daemon runs must know of its lease.
struct LimitNote {
  // Too short to claim the lease with.
  static std::string PrefixOf(const std::string& token) { return token.substr(0, 12); }

  std::string token_prefix;
  std::string gpu;
  uint64_t limit_bytes = 0;
  // Empty unless a pod is the holder.
  std::string pod_uid;

  bool operator==(const LimitNote&) const = default;
};

// The notes in a folder beside the agents' socket, which outlasts the daemon. Each is a symbolic
// link, since one system call writes that whole. Every later release must read this form.
class LimitNotes {
 public:
  static std::vector<LimitNote> ReadBeside(const std::filesystem::path& agent_socket);

  // Removes the last daemon's notes. Until then, Put and Erase do nothing.
  Result<> OpenBeside(const std::filesystem::path& agent_socket);
  void Put(const LimitNote& note);
  void Erase(const std::string& token_prefix);

 private:
  std::filesystem::path folder_;
  // By token prefix.
  std::map<std::string, LimitNote> written_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_LIMIT_NOTES_H_
