#include "integrations/kubernetes/dra/cdi.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr const char* kCdiKind = "gpukeeper/claim";
constexpr const char* kAgentDir = "/opt/gpukeeper/agent";
constexpr const char* kAgentSocketDir = "/run/gpukeeper/agent";

std::string CdiNameOf(const ClaimRecord& claim, int share) {
  return std::format("{}-{}", claim.uid(), share);
}

void AddMount(CdiSpec::Edits& edits, const std::string& from, const std::string& to) {
  CdiSpec::Mount& mount = *edits.add_mounts();
  mount.set_host_path(from);
  mount.set_container_path(to);
  for (const char* option : {"bind", "ro", "nosuid", "nodev"}) mount.add_options(option);
}

void AddAgent(const Share& share, const std::string& name, const CdiOptions& options,
              CdiSpec::Edits& edits) {
  // Folders, since the daemon replaces the agent and the socket while containers run.
  AddMount(edits, options.agent_dir, kAgentDir);
  AddMount(edits, options.agent_socket_dir, kAgentSocketDir);
  edits.add_env(std::format("CUDA_INJECTION64_PATH={}/libgpukeeper_agent.so", kAgentDir));
  edits.add_env(std::format("GPUKEEPER_AGENT_SOCKET={}/agent.sock", kAgentSocketDir));
  // Variables of its own, since a container may have several shares.
  const std::string suffix = absl::StrReplaceAll(name, {{"-", "_"}});
  edits.add_env(std::format("GPUKEEPER_LEASE_{}={}", suffix, share.token()));
  if (!share.allow().empty())
    edits.add_env(std::format("GPUKEEPER_ALLOW_{}={}", suffix, absl::StrJoin(share.allow(), ",")));
}

// Those of the whole claim, since the last share's variable wins. Its own is first, in case it is a
// container's only one.
std::string UuidsFor(const ClaimRecord& claim, int number) {
  std::vector<std::string> uuids(1, UuidOf(claim.shares(number)));
  for (const Share& share : claim.shares()) {
    if (!std::ranges::contains(uuids, UuidOf(share))) uuids.push_back(UuidOf(share));
  }
  return absl::StrJoin(uuids, ",");
}

}  // namespace

std::string NvidiaDeviceOf(const std::string& uuid, const CdiOptions& options) {
  return absl::StrReplaceAll(options.nvidia_device, {{"UUID", uuid}});
}

CdiSpec CdiSpecOf(const ClaimRecord& claim, const CdiOptions& options) {
  CdiSpec spec;
  // The first whose devices' names may begin with a digit.
  spec.set_cdi_version("0.5.0");
  spec.set_kind(kCdiKind);
  for (int number = 0; number < claim.shares_size(); ++number) {
    CdiSpec::Device& device = *spec.add_devices();
    device.set_name(CdiNameOf(claim, number));
    CdiSpec::Edits& edits = *device.mutable_container_edits();
    // CUDA's images say "all", on which NVIDIA's runtime would add every GPU.
    edits.add_env("NVIDIA_VISIBLE_DEVICES=void");
    // NVIDIA's device then has every GPU.
    if (!options.nvidia_device.contains("UUID"))
      edits.add_env("CUDA_VISIBLE_DEVICES=" + UuidsFor(claim, number));
    if (!claim.shares(number).admin_access())
      AddAgent(claim.shares(number), device.name(), options, edits);
  }
  return spec;
}

std::vector<std::string> CdiDevicesOf(const ClaimRecord& claim, int share,
                                      const CdiOptions& options) {
  return {NvidiaDeviceOf(UuidOf(claim.shares(share)), options),
          std::format("{}={}", kCdiKind, CdiNameOf(claim, share))};
}

}  // namespace gpukeeper::kubernetes
