#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PROGRAM_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PROGRAM_H_

#include <chrono>
#include <functional>
#include <string>

#include "integrations/kubernetes/api/kube_api.h"

namespace gpukeeper::kubernetes {

// The main function of a program that calls the API server. It parses the flags, among them
// --kube_api and --kube_account_dir, starts the log, calls `serve`, and exits.
[[noreturn]] void RunProgram(int argc, char** argv, const std::string& name,
                             const std::string& summary,
                             const std::function<absl::Status(const KubeApi&)>& serve);

// Waits that long at most. Returns whether SIGTERM or SIGINT has come.
bool AwaitStopSignal(std::chrono::seconds time);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_PROGRAM_H_
