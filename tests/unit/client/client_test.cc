#include "gpukeeper/client.h"

#include <format>
#include <fstream>
#include <map>
#include <set>
#include <span>

#include "google/protobuf/descriptor.pb.h"
#include "gpukeeper/mock_connection.h"

namespace gpukeeper {
namespace {

using testing::Property;
using testing::Return;

class ClientTest : public testing::Test {
 protected:
  // Makes the mock a daemon with one buffer.
  void ServeBuffer(size_t size) {
    stored.assign(size, '\0');
    v1::Buffer buffer;
    buffer.set_size_bytes(size);
    ON_CALL(*mock, GetBuffer).WillByDefault(Return(buffer));
    ON_CALL(*mock, WriteBuffer)
        .WillByDefault([this](const v1::WriteBufferRequest& request, const auto&) {
          EXPECT_LE(request.data().size(), 1 << 20);
          stored.replace(request.offset_bytes(), request.data().size(), request.data());
          return v1::WriteBufferResponse();
        });
    ON_CALL(*mock, ReadBuffer)
        .WillByDefault([this](const v1::ReadBufferRequest& request, const auto&) {
          v1::ReadBufferResponse response;
          response.set_data(stored.substr(request.offset_bytes(), request.length_bytes()));
          return response;
        });
  }

  ContextHandle OwnContext(const std::string& name) {
    v1::Context context;
    context.set_name(name);
    EXPECT_CALL(*mock, CreateContext(Property(&v1::CreateContextRequest::context_id,
                                              testing::StartsWith("context-")),
                                     testing::_))
        .WillOnce(Return(context));
    return client.CreateOwned(v1::CreateContextRequest()).value();
  }

  auto& ExpectDelete(const std::string& name) {
    return EXPECT_CALL(*mock,
                       DeleteContext(Property(&v1::DeleteContextRequest::name, name), testing::_));
  }

  std::shared_ptr<MockConnection> mock = std::make_shared<testing::NiceMock<MockConnection>>();
  Client client{mock};
  std::string stored;
};

TEST(Methods, AreEveryRpcInTheProtos) {
  std::set<std::string> listed;
#define LIST(Service, Method, Response, Repeat) listed.insert(#Service "/" #Method " " #Response);
  GPUKEEPER_INTERNAL_METHODS(LIST)
#undef LIST
#define LIST(Service, Method) listed.insert(#Service "/" #Method " " #Method "Response");
  GPUKEEPER_INTERNAL_STREAMS(LIST)
#undef LIST
  google::protobuf::FileDescriptorSet protos;
  std::ifstream stream("proto/gpukeeper.binpb");
  ASSERT_TRUE(protos.ParseFromIstream(&stream));
  std::set<std::string> declared;
  for (const auto& file : protos.file()) {
    for (const auto& service : file.service()) {
      for (const auto& method : service.method()) {
        const std::string& type = method.output_type();
        declared.insert(std::format("{}/{} {}", service.name(), method.name(),
                                    type.substr(type.rfind('.') + 1)));
      }
    }
  }
  EXPECT_EQ(listed, declared);
}

TEST(Methods, AreNotRepeatedWhereThatWouldDoOrSaySomethingElse) {
#define CHECK_REPEAT(Service, Method, Response, Repeat) {#Method, #Repeat},
  const std::map<std::string, std::string> repeats = {GPUKEEPER_INTERNAL_METHODS(CHECK_REPEAT)};
#undef CHECK_REPEAT
  for (const auto& [method, repeat] : repeats) {
    const bool once = testing::Value(
        method, testing::MatchesRegex("(Cancel|Clear|Delete|Reset|Trim|Prefetch|Probe|Reclaim).*"));
    const std::string other = method.contains("Create") ? "IfNamed" : "Safe";
    EXPECT_EQ(repeat, once ? "Unsafe" : other) << method;
  }
}

TEST_F(ClientTest, AnOwnedCreateWithAnUnknownOutcomeIsDeleted) {
  v1::CreateContextRequest request;
  request.set_parent("devices/0");
  EXPECT_CALL(*mock, CreateContext).WillRepeatedly(Return(absl::DeadlineExceededError("")));
  EXPECT_CALL(*mock, DeleteContext(Property(&v1::DeleteContextRequest::name,
                                            testing::StartsWith("devices/0/contexts/context-")),
                                   testing::_));
  EXPECT_FALSE(client.CreateOwned(request).ok());
  request.set_context_id("perhaps-anothers");
  EXPECT_FALSE(client.CreateOwned(request).ok());
}

TEST_F(ClientTest, AMockWithoutAnActionIsUnimplemented) {
  EXPECT_TRUE(absl::IsUnimplemented(client.AsyncGetNode({}).Get().status()));
}

TEST_F(ClientTest, AHandleDeletesOnceWhenReplacedOrDestroyed) {
  ContextHandle first = OwnContext("a");
  ContextHandle moved = std::move(first);
  const testing::InSequence in_order;
  ContextHandle second = OwnContext("b");
  ExpectDelete("a").WillOnce(Return(v1::DeleteContextResponse()));
  ExpectDelete("b").WillOnce(Return(v1::DeleteContextResponse()));
  moved = std::move(second);
  EXPECT_EQ(moved.name(), "b");
}

TEST_F(ClientTest, AHandleOwnsUntilDeletedOrReleased) {
  ExpectDelete("a")
      .WillOnce(Return(absl::UnavailableError("")))
      .WillOnce(Return(absl::NotFoundError("")));
  ContextHandle handle = OwnContext("a");
  EXPECT_FALSE(handle.Delete().ok());
  EXPECT_TRUE(handle.Delete().ok());
  OwnContext("released").Disown();
}

TEST_F(ClientTest, TransfersGoInChunksAndReportProgress) {
  struct Sample {
    int32_t x;
    int32_t y;
    int32_t z;
    bool operator==(const Sample&) const = default;
  };
  std::vector<Sample> sent(500'000);
  for (int i = 0; Sample& sample : sent) sample = {i++, 1, 2};
  ServeBuffer(6'000'007);
  std::vector<uint64_t> progress;
  ASSERT_TRUE(client
                  .Upload("b", std::span(sent),
                          {7, [&](uint64_t done, uint64_t) { progress.push_back(done); }})
                  .ok());
  EXPECT_EQ(progress,
            (std::vector<uint64_t>{1 << 20, 2 << 20, 3 << 20, 4 << 20, 5 << 20, 6'000'000}));

  std::vector<Sample> received(sent.size());
  ASSERT_TRUE(client.Download("b", absl::MakeSpan(received), {7}).ok());
  EXPECT_EQ(received, sent);
  EXPECT_TRUE(client.Upload("b", std::span<Sample>()).ok());
}

TEST_F(ClientTest, ATransferThatDoesNotFitCopiesNothing) {
  ServeBuffer(3 << 20);
  EXPECT_CALL(*mock, WriteBuffer).Times(0);
  const std::vector<char> data(3 << 20);
  EXPECT_EQ(ErrorReason(client.Upload("b", data, {1})), "OUT_OF_RANGE");
  EXPECT_EQ(ErrorReason(client.Upload("b", data, {UINT64_MAX})), "OUT_OF_RANGE");
}

TEST_F(ClientTest, ATransferStopsAtItsFirstError) {
  ServeBuffer(20 << 20);
  std::vector<char> data(20 << 20);
  EXPECT_CALL(*mock, WriteBuffer)
      .Times(4)
      .WillOnce(Return(absl::NotFoundError("first")))
      .WillRepeatedly(Return(absl::InternalError("later")));
  EXPECT_EQ(client.Upload("b", data).message(), "first");
  ON_CALL(*mock, ReadBuffer).WillByDefault(Return(v1::ReadBufferResponse()));
  EXPECT_TRUE(absl::IsDataLoss(client.Download("b", data)));
}

}  // namespace

}  // namespace gpukeeper
