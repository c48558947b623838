#include "integrations/kubernetes/dra/kubelet_plugin.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {
namespace {

// The pod's events show why it waits only once the call has returned.
constexpr std::chrono::seconds kMaxWaitForRoom{20};
constexpr std::chrono::milliseconds kGrantPollPeriod{100};

dra::NodePrepareResourceResponse ResponseFor(const absl::StatusOr<ClaimStore::Pointer>& prepared,
                                             const std::string& pool, const CdiOptions& cdi) {
  dra::NodePrepareResourceResponse response;
  if (!prepared.ok()) {
    response.set_error(prepared.status().message());
    return response;
  }
  const ClaimRecord& claim = **prepared;
  for (int number = 0; number < claim.shares_size(); ++number) {
    const std::string& request = claim.shares(number).request();
    dra::Device& device = *response.add_devices();
    // A container names a request without its alternative.
    device.add_request_names(request.substr(0, request.find('/')));
    device.set_pool_name(pool);
    device.set_device_name(claim.shares(number).device());
    for (const std::string& id : CdiDevicesOf(claim, number, cdi)) device.add_cdi_device_ids(id);
  }
  return response;
}

}  // namespace

std::filesystem::path PluginDirIn(const std::filesystem::path& kubelet_dir) {
  return kubelet_dir / "plugins" / kDriverName;
}

KubeletPlugin::KubeletPlugin(const std::filesystem::path& kubelet_dir, std::string node,
                             ClaimManager& claims, CdiOptions cdi, Warnings& warnings)
    : endpoint_(PluginDirIn(kubelet_dir) / "dra.sock"),
      registration_socket_(kubelet_dir / "plugins_registry/gpukeeper-reg.sock"),
      claims_(&claims),
      cdi_(std::move(cdi)),
      warnings_(&warnings),
      pool_(std::move(node)) {}

KubeletPlugin::~KubeletPlugin() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

absl::Status KubeletPlugin::Start() {
  grpc::ServerBuilder builder;
  // In this order, since the kubelet calls the first as soon as it sees the second.
  for (const std::filesystem::path& socket : {endpoint_, registration_socket_})
    builder.AddListeningPort("unix:" + socket.native(), grpc::InsecureServerCredentials());
  builder.RegisterService(static_cast<dra::DRAPlugin::Service*>(this));
  builder.RegisterService(static_cast<pluginregistration::Registration::Service*>(this));
  server_ = builder.BuildAndStart();
  if (!server_)
    return absl::UnavailableError(
        std::format("Cannot listen on {} and {}. Is --kubelet_dir the kubelet's root folder?",
                    endpoint_.native(), registration_socket_.native()));
  LOG(INFO) << "Listening for the kubelet on " << registration_socket_.native();
  return absl::OkStatus();
}

grpc::Status KubeletPlugin::GetInfo(grpc::ServerContext* /*context*/,
                                    const pluginregistration::InfoRequest* /*request*/,
                                    pluginregistration::PluginInfo* info) {
  info->set_type("DRAPlugin");
  info->set_name(kDriverName);
  info->set_endpoint(endpoint_.native());
  info->add_supported_versions("v1.DRAPlugin");
  return grpc::Status::OK;
}

grpc::Status KubeletPlugin::NotifyRegistrationStatus(
    grpc::ServerContext* /*context*/, const pluginregistration::RegistrationStatus* status,
    pluginregistration::RegistrationStatusResponse* /*response*/) {
  if (status->plugin_registered()) {
    LOG(INFO) << "The kubelet has registered the driver.";
  } else {
    warnings_->AboutNode("RegistrationFailed",
                         "The kubelet has refused the DRA driver gpukeeper: " + status->error());
  }
  return grpc::Status::OK;
}

grpc::Status KubeletPlugin::NodePrepareResources(grpc::ServerContext* context,
                                                 const dra::NodePrepareResourcesRequest* request,
                                                 dra::NodePrepareResourcesResponse* response) {
  using std::chrono::system_clock;
  const auto give_up = std::min(system_clock::now() + kMaxWaitForRoom,
                                context->deadline() - std::chrono::seconds(2));
  // All take their places in the queue before any is waited for.
  std::map<std::string, absl::StatusOr<ClaimStore::Pointer>> outcomes;
  for (const dra::Claim& claim : request->claims()) {
    ClaimRecord named;
    named.set_uid(claim.uid());
    named.set_namespace_name(claim.namespace_());
    named.set_name(claim.name());
    outcomes[claim.uid()] = claims_->Prepare(named);
  }
  for (auto& [uid, outcome] : outcomes) {
    while (ClaimManager::IsWaiting(outcome.status()) && system_clock::now() < give_up &&
           !context->IsCancelled()) {
      std::this_thread::sleep_for(kGrantPollPeriod);
      outcome = claims_->Resume(uid);
    }
    LOG_IF(WARNING, !outcome.ok())
        << "Claim " << uid << " is not prepared. " << outcome.status().message();
    (*response->mutable_claims())[uid] = ResponseFor(outcome, pool_, cdi_);
  }
  return grpc::Status::OK;
}

grpc::Status KubeletPlugin::NodeUnprepareResources(
    grpc::ServerContext* /*context*/, const dra::NodeUnprepareResourcesRequest* request,
    dra::NodeUnprepareResourcesResponse* response) {
  for (const dra::Claim& claim : request->claims()) {
    const absl::Status unprepared = claims_->Unprepare(claim.uid());
    (*response->mutable_claims())[claim.uid()].set_error(unprepared.message());
  }
  return grpc::Status::OK;
}

}  // namespace gpukeeper::kubernetes
