#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_KUBELET_PLUGIN_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_KUBELET_PLUGIN_H_

#include <filesystem>
#include <memory>
#include <string>

#include "grpcpp/server.h"
#include "integrations/kubernetes/dra/claim_manager.h"
#include "integrations/kubernetes/dra/dra_service.grpc.pb.h"
#include "integrations/kubernetes/dra/registration_service.grpc.pb.h"

namespace gpukeeper::kubernetes {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;

// The folder that the kubelet leaves to this driver.
std::filesystem::path PluginDirIn(const std::filesystem::path& kubelet_dir);

// Serves the kubelet, which finds it by a socket in its plugins_registry.
class KubeletPlugin final : public dra::DRAPlugin::Service,
                            public pluginregistration::Registration::Service {
 public:
  KubeletPlugin(const std::filesystem::path& kubelet_dir, std::string node, ClaimManager& claims,
                CdiOptions cdi, Warnings& warnings);
  KubeletPlugin(const KubeletPlugin&) = delete;
  KubeletPlugin& operator=(const KubeletPlugin&) = delete;
  ~KubeletPlugin() override;

  absl::Status Start();

  grpc::Status GetInfo(grpc::ServerContext* context, const pluginregistration::InfoRequest* request,
                       pluginregistration::PluginInfo* info) override;
  grpc::Status NotifyRegistrationStatus(
      grpc::ServerContext* context, const pluginregistration::RegistrationStatus* status,
      pluginregistration::RegistrationStatusResponse* response) override;
  grpc::Status NodePrepareResources(grpc::ServerContext* context,
                                    const dra::NodePrepareResourcesRequest* request,
                                    dra::NodePrepareResourcesResponse* response) override;
  grpc::Status NodeUnprepareResources(grpc::ServerContext* context,
                                      const dra::NodeUnprepareResourcesRequest* request,
                                      dra::NodeUnprepareResourcesResponse* response) override;

 private:
  std::filesystem::path endpoint_;
  std::filesystem::path registration_socket_;
  ClaimManager* claims_;
  CdiOptions cdi_;
  Warnings* warnings_;
  std::string pool_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_KUBELET_PLUGIN_H_
