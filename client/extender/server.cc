#include "client/extender/server.h"

// For a burst of binds.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>
#include <thread>
#include <utility>

namespace gpukeeper::extender {
namespace {

// The scheduler binds pods all at once, each on a connection of its own.
constexpr size_t kIdleThreads = 4;
constexpr size_t kMaxThreads = 256;
constexpr size_t kMaxWaiting = 1024;
constexpr size_t kLargestRequest = 8 << 20;
constexpr time_t kIdleSeconds = 120;

bool UseFolder(SSL* connection, const std::string& folder) {
  const std::unique_ptr<X509_STORE, decltype(&X509_STORE_free)> authorities(X509_STORE_new(),
                                                                            X509_STORE_free);
  return SSL_use_certificate_chain_file(connection, (folder + "/tls.crt").c_str()) == 1 &&
         SSL_use_PrivateKey_file(connection, (folder + "/tls.key").c_str(), SSL_FILETYPE_PEM) ==
             1 &&
         X509_STORE_load_file(authorities.get(), (folder + "/ca.crt").c_str()) == 1 &&
         SSL_set1_verify_cert_store(connection, authorities.get()) == 1;
}

bool DemandCertificates(SSL_CTX* context, std::string* folder) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_cert_cb(
      context,
      [](SSL* connection, void* from) {
        return UseFolder(connection, *static_cast<std::string*>(from)) ? 1 : 0;
      },
      folder);
  const std::unique_ptr<SSL, decltype(&SSL_free)> trial(SSL_new(context), SSL_free);
  return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
         UseFolder(trial.get(), *folder);
}

bool IsFrom(const httplib::Request& request, const std::string& caller) {
  X509* certificate = SSL_get0_peer_certificate(static_cast<const SSL*>(request.ssl));
  return certificate != nullptr &&
         X509_check_host(certificate, caller.c_str(), caller.size(),
                         X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT,
                         nullptr) == 1;
}

void Reply(httplib::Response& response, int status, const std::string& text) {
  response.status = status;
  response.set_content(text + "\n", status == httplib::OK_200 ? "application/json" : "text/plain");
}

void AddRoutes(httplib::Server& server, Extender& extender, const std::string& caller) {
  server.set_pre_routing_handler(
      [caller](const httplib::Request& request, httplib::Response& response) {
        if (IsFrom(request, caller)) return httplib::Server::HandlerResponse::Unhandled;
        Reply(response, httplib::Forbidden_403, "Only " + caller + " may call.");
        return httplib::Server::HandlerResponse::Handled;
      });
  server.Get(
      "/readyz", [&extender](const httplib::Request& /*request*/, httplib::Response& response) {
        Reply(response, extender.ready() ? httplib::OK_200 : httplib::ServiceUnavailable_503, "{}");
      });
  const auto route = [&](const char* path, auto method) {
    server.Post(path,
                [&extender, method](const httplib::Request& request, httplib::Response& response) {
                  const absl::StatusOr<Json> json = Json::Parse(request.body);
                  const absl::StatusOr<std::string> answer =
                      json.ok() ? (extender.*method)(*json) : json.status();
                  Reply(response, answer.ok() ? httplib::OK_200 : httplib::BadRequest_400,
                        answer.ok() ? *answer : std::string(answer.status().message()));
                });
  };
  route("/filter", &Extender::Filter);
  route("/prioritize", &Extender::Prioritize);
  route("/bind", &Extender::Bind);
}

}  // namespace

struct Server::Parts {
  Options options;
  httplib::SSLServer server{[this](void* context) {
    return DemandCertificates(static_cast<SSL_CTX*>(context), &options.tls_folder);
  }};
  int port = 0;
  std::jthread thread;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Options options, Extender& extender) {
  auto parts = std::make_unique<Parts>(std::move(options));
  const Options& chosen = parts->options;
  httplib::Server& server = parts->server;
  if (!server.is_valid()) {
    return absl::InvalidArgumentError(std::format(
        "{} must hold tls.crt, its tls.key, and ca.crt, as PEM text.", chosen.tls_folder));
  }
  server.new_task_queue = [] {
    return new httplib::ThreadPool(kIdleThreads, kMaxThreads, kMaxWaiting);
  };
  server.set_tcp_nodelay(true)
      .set_keep_alive_max_count(SIZE_MAX)
      .set_keep_alive_timeout(kIdleSeconds)
      .set_payload_max_length(kLargestRequest);
  // Not the default, with which a second extender would quietly take half of the connections.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  AddRoutes(server, extender, chosen.caller);
  parts->port = chosen.port == 0 ? server.bind_to_any_port(chosen.host) : chosen.port;
  if (parts->port < 0 || (chosen.port != 0 && !server.bind_to_port(chosen.host, chosen.port)))
    return absl::UnavailableError(
        std::format("Could not listen on {}:{}.", chosen.host, chosen.port));
  parts->thread = std::jthread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() { parts_->server.stop(); }

int Server::port() const { return parts_->port; }

}  // namespace gpukeeper::extender
