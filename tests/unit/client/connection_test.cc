#include <gmock/gmock.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "client/lib/address.h"
#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "gpukeeper/client.h"
#include "gpukeeper/v1/pool_service.grpc.pb.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace gpukeeper {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using testing::HasSubstr;

grpc::Status Unavailable(const std::string& reason) {
  google::rpc::ErrorInfo info;
  info.set_reason(reason);
  (*info.mutable_metadata())["driver_error"] = "NVML_SOMETHING";
  google::rpc::Status details;
  EXPECT_TRUE(details.add_details()->PackFrom(info));
  return {grpc::StatusCode::UNAVAILABLE, "Not now.", details.SerializeAsString()};
}

std::string Pem(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("tests/unit/" + name).rdbuf();
  return text.str();
}

// Fails its first `failures` calls. It never answers for the pool "silent".
class FakePools : public v1::PoolService::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  Reactor* GetPool(Context* context, const v1::GetPoolRequest* request, v1::Pool* pool) override {
    if (request->name() == "silent") return new Silent;
    pool->set_name(request->name());
    return Answer(context);
  }
  Reactor* TrimPool(Context* context, const v1::TrimPoolRequest* /*request*/,
                    v1::TrimPoolResponse* /*response*/) override {
    return Answer(context);
  }
  Reactor* CreatePool(Context* context, const v1::CreatePoolRequest* /*request*/,
                      v1::Pool* /*pool*/) override {
    return Answer(context);
  }

  std::atomic<int> calls = 0;
  std::atomic<int> failures = 0;
  std::string reason = "BUSY";

 private:
  struct Silent : Reactor {
    void OnCancel() override { Finish(grpc::Status::CANCELLED); }
    void OnDone() override { delete this; }
  };

  Reactor* Answer(Context* context) {
    Reactor* reactor = context->DefaultReactor();
    reactor->Finish(calls++ < failures ? Unavailable(reason) : grpc::Status::OK);
    calls.notify_all();
    return reactor;
  }
};

v1::GetPoolRequest Get(const std::string& name) {
  v1::GetPoolRequest request;
  request.set_name(name);
  return request;
}

class ConnectionTest : public testing::Test {
 protected:
  void Serve(const std::shared_ptr<grpc::ServerCredentials>& credentials =
                 grpc::InsecureServerCredentials()) {
    int port = 0;
    server = grpc::ServerBuilder()
                 .AddListeningPort("127.0.0.1:0", credentials, &port)
                 .AddListeningPort("unix:" + socket, credentials)
                 .RegisterService(&pools)
                 .BuildAndStart();
    options.address = std::format("127.0.0.1:{}", port);
  }
  Client Connect() const { return Client::Connect(options).value(); }

  // The calls that the server saw for one call of the client's.
  int Attempts(int failures, const auto& call) {
    pools.calls = 0;
    pools.failures = failures;
    std::ignore = call();
    return pools.calls;
  }

  std::string socket = std::format("/tmp/gpukeeper-test-{}.sock", getpid());
  FakePools pools;
  std::unique_ptr<grpc::Server> server;
  ConnectionOptions options{.retry = {.max_attempts = 3, .first_pause = milliseconds(1)}};
};

TEST_F(ConnectionTest, RetriesOnlyWhatIsSafeAndTransient) {
  Serve();
  const Client client = Connect();
  v1::CreatePoolRequest named;
  named.set_pool_id("p");
  EXPECT_EQ(Attempts(1, [&] { return client.GetPool({}).value(); }), 2);
  EXPECT_EQ(Attempts(9, [&] { return client.GetPool({}); }), 3);
  EXPECT_EQ(Attempts(9, [&] { return client.TrimPool({}); }), 3);
  pools.reason = "SHUTTING_DOWN";
  EXPECT_EQ(Attempts(9, [&] { return client.CreatePool(named); }), 3);
  EXPECT_EQ(Attempts(9, [&] { return client.CreatePool({}); }), 1);
  EXPECT_EQ(Attempts(9, [&] { return client.TrimPool({}); }), 1);
  pools.reason = "DEVICE_LOST";
  EXPECT_EQ(Attempts(9, [&] { return client.GetPool({}); }), 1);
}

TEST_F(ConnectionTest, AnErrorHasItsReasonAtHand) {
  Serve();
  pools.failures = 9;
  const absl::Status status = Connect().TrimPool({}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_EQ(status.message(), "Not now.");
  EXPECT_EQ(ErrorReason(status), "BUSY");
  EXPECT_EQ(DriverError(status), "NVML_SOMETHING");
  EXPECT_THAT(Connect().GetNode({}).status().message(), HasSubstr("does not know this call"));
}

TEST_F(ConnectionTest, EveryCallHasADeadlineThatCoversItsRetries) {
  Serve();
  const Client connected = Connect();
  ASSERT_TRUE(connected.GetPool({}).ok());
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(connected.GetPool(Get("silent"), {milliseconds(20)}).status()));
  options.retry.first_pause = hours(1);
  EXPECT_EQ(Attempts(9, [&] { return Connect().GetPool({}); }), 1);
  options.timeout = milliseconds(20);
  EXPECT_FALSE(Connect().GetPool(Get("silent")).ok());
  pools.reason = "SHUTTING_DOWN";
  EXPECT_TRUE(
      Connect().CreatePool({}, {milliseconds::max()}).status().message().contains("Not now"));
}

TEST_F(ConnectionTest, ACallCanBeCancelledAtAnyStage) {
  Serve();
  options.timeout = hours(9);
  options.retry.first_pause = hours(1);
  const Client client = Connect();

  const Future<v1::Pool> waiting = client.AsyncGetPool(Get("silent"));
  EXPECT_FALSE(waiting.WaitFor(milliseconds(20)));
  waiting.Cancel();
  EXPECT_TRUE(absl::IsCancelled(waiting.Get().status()));

  pools.failures = 9;
  const Cancellation cancellation;
  const Future<v1::Pool> pausing = client.AsyncGetPool({}, {.cancellation = cancellation});
  pools.calls.wait(0);
  EXPECT_FALSE(pausing.WaitFor(milliseconds(20)));
  cancellation.Cancel();
  EXPECT_TRUE(absl::IsCancelled(pausing.Get().status()));

  EXPECT_TRUE(absl::IsCancelled(client.GetPool({}, {.cancellation = cancellation}).status()));
  EXPECT_EQ(pools.calls, 1);
}

TEST_F(ConnectionTest, ManyThreadsShareAClientAndCallsOutliveIt) {
  Serve();
  std::vector<std::optional<Future<v1::Pool>>> futures(400);
  {
    const Client client = Connect();
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (size_t first = 0; first < 8; ++first) {
      threads.emplace_back([&, first] {
        for (size_t i = first; i < futures.size(); i += 8) {
          client.AsyncGetPool(Get("silent")).Cancel();
          futures[i] = client.AsyncGetPool(Get(std::to_string(i)));
        }
      });
    }
  }
  for (size_t i = 0; i < futures.size(); ++i)
    EXPECT_EQ(futures[i]->Get().value().name(), std::to_string(i));
}

TEST_F(ConnectionTest, CannotConnectNamesTheAddressAndARetryFindsALateDaemon) {
  options.address = socket;
  const absl::Status status = Connect().GetPool({}).status();
  EXPECT_EQ(ErrorReason(status), kCannotConnect);
  EXPECT_THAT(status.message(),
              testing::AllOf(HasSubstr("unix://" + socket), HasSubstr("--runtime_dir")));

  options.retry = {
      .max_attempts = 1000, .first_pause = milliseconds(10), .longest_pause = milliseconds(50)};
  const Future<v1::Pool> early = Connect().AsyncGetPool({});
  EXPECT_FALSE(early.WaitFor(milliseconds(20)));
  Serve();
  EXPECT_TRUE(early.Get().ok());
}

TEST_F(ConnectionTest, MutualTlsChecksBothSides) {
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = Pem("client.crt");
  tls.pem_key_cert_pairs.push_back({Pem("server.key"), Pem("server.crt")});
  Serve(grpc::SslServerCredentials(tls));
  const auto reason_with = [&](std::optional<TlsOptions> ours) {
    options.tls = std::move(ours);
    return ErrorReason(Connect().GetPool({}).status());
  };
  EXPECT_EQ(reason_with(std::nullopt), kCannotConnect);
  EXPECT_EQ(reason_with({{"", Pem("server.crt"), "", "", "server"}}), kCannotConnect);
  EXPECT_EQ(reason_with({{"", Pem("client.crt"), Pem("client.crt"), Pem("client.key"), "server"}}),
            kCannotConnect);
  EXPECT_EQ(reason_with({{"", Pem("server.crt"), Pem("client.crt"), Pem("client.key"), "other"}}),
            kCannotConnect);
  EXPECT_EQ(pools.calls, 0);
  EXPECT_EQ(reason_with({{"", Pem("server.crt"), Pem("client.crt"), Pem("client.key"), "server"}}),
            "");
  EXPECT_EQ(pools.calls, 1);
}

TEST_F(ConnectionTest, DiscoveryTakesTheFirstLiveSocket) {
  const std::string stale = testing::TempDir() + "stale.sock";
  std::ofstream(stale) << "";
  EXPECT_EQ(internal::FirstLocalDaemon({stale, socket}).address, "127.0.0.1:9470");
  EXPECT_THAT(internal::FirstLocalDaemon({stale}).tried_sockets, testing::ElementsAre(stale));
  Serve();
  EXPECT_EQ(internal::FirstLocalDaemon({stale, socket}).address, "unix:" + socket);
}

TEST(Options, AddressesAreTakenAsTyped) {
  for (const auto& [typed, meant] :
       std::map<std::string, std::string>{{"node-1", "node-1:9470"},
                                          {" localhost:80 ", "localhost:80"},
                                          {"[::1]", "[::1]:9470"},
                                          {"/run/a.sock", "unix:///run/a.sock"},
                                          {"unix:/run/a", "unix:///run/a"},
                                          {"unix:///run//a", "unix:///run/a"}}) {
    EXPECT_EQ(internal::CanonicalAddress(typed).value(), meant);
  }
  for (const auto& [typed, why] : std::map<std::string, std::string>{{"9470", "no host"},
                                                                     {":9470", "no host"},
                                                                     {"::1", "brackets"},
                                                                     {"a:0", "port"},
                                                                     {"a:65536", "port"},
                                                                     {"a:", "port"},
                                                                     {"http://a:1", "URL"},
                                                                     {"unix:", "path"}}) {
    EXPECT_THAT(internal::CanonicalAddress(typed).status().message(), HasSubstr(why));
  }
}

TEST(Options, BadOnesAreRefusedBeforeAnyCall) {
  const auto refusal = [](ConnectionOptions options) {
    options.address = "/absent.sock";
    return std::string(MakeConnection(options).status().message());
  };
  EXPECT_THAT(refusal({.timeout = {}}), HasSubstr("timeout"));
  EXPECT_THAT(refusal({.retry = {.max_attempts = 0}}), HasSubstr("max_attempts"));
  EXPECT_THAT(refusal({.tls = {{.certificate_pem = Pem("client.crt")}}}), HasSubstr("private key"));
  EXPECT_THAT(refusal({.tls = {{.ca_pem = "ca.crt"}}}), HasSubstr("PEM"));
  EXPECT_THAT(refusal({.tls = {{.dir = "/nowhere"}}}), HasSubstr("/nowhere/tls.crt"));
  EXPECT_THAT(refusal({.tls = {{.dir = "/nowhere", .ca_pem = Pem("server.crt")}}}),
              HasSubstr("not both"));
}

}  // namespace

}  // namespace gpukeeper
