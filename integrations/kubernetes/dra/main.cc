#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "common/text.h"
#include "integrations/kubernetes/api/pause.h"
#include "integrations/kubernetes/api/program.h"
#include "integrations/kubernetes/dra/kubelet_plugin.h"
#include "integrations/kubernetes/dra/slice_publisher.h"

ABSL_FLAG(std::string, node_name, "", "The node's name in Kubernetes. Empty for $NODE_NAME.");
ABSL_FLAG(std::string, server, "/run/gpukeeper/api.sock", "The daemon's socket for admins.");
ABSL_FLAG(std::string, kubelet_dir, "/var/lib/kubelet",
          "The kubelet's root folder, which must have the same path here and on the host.");
ABSL_FLAG(std::string, cdi_dir, "/var/run/cdi", "Where the container runtime looks for CDI files.");
ABSL_FLAG(std::string, host_agent_dir, "/opt/gpukeeper/agent",
          "The host's folder with the agent, for containers to mount.");
ABSL_FLAG(std::string, host_runtime_dir, "/run/gpukeeper",
          "The daemon's --runtime_dir, as the host names it.");
ABSL_FLAG(std::string, nvidia_cdi_device, "nvidia.com/gpu=UUID",
          "NVIDIA's CDI device that gives a container a GPU and the driver's files. UUID stands "
          "for the GPU's.");
ABSL_FLAG(std::vector<std::string>, nvidia_cdi_dirs,
          std::vector<std::string>({"/etc/cdi", "/var/run/cdi"}),
          "A GPU is offered only while a file in these folders has its device. Empty to offer it "
          "regardless.");

namespace gpukeeper::kubernetes {
namespace {

constexpr std::chrono::seconds kReconcilePeriod{1};

absl::StatusOr<CdiOptions> ReadCdiFlags() {
  for (const auto* flag : {&FLAGS_kubelet_dir, &FLAGS_host_agent_dir, &FLAGS_host_runtime_dir}) {
    if (!absl::GetFlag(*flag).starts_with('/'))
      return absl::InvalidArgumentError(std::format("--{} must begin with /.", flag->Name()));
  }
  const std::string device = absl::GetFlag(FLAGS_nvidia_cdi_device);
  if (!device.contains('=') || device.find('/') > device.find('=') || device.ends_with('='))
    return absl::InvalidArgumentError(
        "--nvidia_cdi_device must be VENDOR/CLASS=NAME, as in nvidia.com/gpu=UUID.");
  if (!device.contains("UUID") && !device.ends_with("=all"))
    return absl::InvalidArgumentError("--nvidia_cdi_device must have UUID in it, or end in =all.");
  return CdiOptions{absl::GetFlag(FLAGS_host_agent_dir),
                    std::filesystem::path(absl::GetFlag(FLAGS_host_runtime_dir)) / "agent", device};
}

absl::Status ServeKubelet(const KubeApi& api) {
  std::string node = absl::GetFlag(FLAGS_node_name);
  if (node.empty()) node = ReadVariable("NODE_NAME");
  if (node.empty()) return absl::InvalidArgumentError("Give --node_name, or set NODE_NAME.");
  ABSL_ASSIGN_OR_RETURN(const CdiOptions cdi, ReadCdiFlags());
  ABSL_ASSIGN_OR_RETURN(const Client daemon,
                        Client::Connect({.address = absl::GetFlag(FLAGS_server),
                                         .timeout = std::chrono::seconds(5)}));
  // Whoever can call the sockets can end any claim's lease.
  umask(S_IRWXG | S_IRWXO);
  const std::filesystem::path kubelet_dir = absl::GetFlag(FLAGS_kubelet_dir);
  ClaimStore store(PluginDirIn(kubelet_dir) / "claims", absl::GetFlag(FLAGS_cdi_dir), cdi);
  ABSL_RETURN_IF_ERROR(store.Open());
  Warnings warnings(api, node);
  ClaimManager claims(api, daemon, store, warnings, node);
  KubeletPlugin plugin(kubelet_dir, node, claims, cdi, warnings);
  ABSL_RETURN_IF_ERROR(plugin.Start());
  // Apart, since making room for a lease can take long, and a failing GPU must be withdrawn at
  // once.
  const std::jthread reconciler([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); Pause(kReconcilePeriod, stop)) {
      if (store.All().empty()) continue;
      if (const auto leases = daemon.ListLeases({}); leases.ok()) claims.Reconcile(*leases, stop);
    }
  });
  SlicePublisher publisher(api, store, NvidiaSpecs(absl::GetFlag(FLAGS_nvidia_cdi_dirs)), warnings,
                           node);
  while (!AwaitStopSignal(kReconcilePeriod)) publisher.Update(DaemonState::Read(daemon));
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpukeeper::kubernetes

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  gpukeeper::kubernetes::RunProgram(argc, argv, "gpukeeper-dra",
                                    "Offers a node's GPU memory to Kubernetes' ResourceClaims.",
                                    gpukeeper::kubernetes::ServeKubelet);
}
