#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "gpukeeper/client.h"
#include "gpukeeper/mock_connection.h"

namespace gpukeeper {
namespace {

using testing::Return;

class LeaseHandleTest : public testing::Test {
 protected:
  LeaseHandle Own() {
    v1::Lease lease;
    lease.set_name("leases/a");
    lease.mutable_ttl()->set_nanos(30'000'000);
    EXPECT_CALL(*mock, CreateLease).WillOnce(Return(lease));
    return client.CreateOwned(v1::CreateLeaseRequest()).value();
  }

  std::shared_ptr<MockConnection> mock = std::make_shared<testing::StrictMock<MockConnection>>();
  Client client{mock};
};

TEST_F(LeaseHandleTest, RenewsThroughAnOutageAndDeletesOnce) {
  std::promise<void> renewed_again;
  EXPECT_CALL(*mock, RenewLease)
      .WillOnce(Return(absl::UnavailableError("down")))
      .WillOnce([&](const auto& /*request*/, const auto& /*options*/) {
        renewed_again.set_value();
        return v1::RenewLeaseResponse();
      })
      .WillRepeatedly(Return(v1::RenewLeaseResponse()));
  EXPECT_CALL(*mock, DeleteLease).WillOnce(Return(v1::DeleteLeaseResponse()));
  LeaseHandle first = Own();
  const LeaseHandle second = std::move(first);
  EXPECT_EQ(renewed_again.get_future().wait_for(std::chrono::seconds(20)),
            std::future_status::ready);
}

TEST_F(LeaseHandleTest, ALostLeaseIsReportedAndNotDeleted) {
  EXPECT_CALL(*mock, RenewLease).WillOnce(Return(absl::NotFoundError("expired")));
  const LeaseHandle lease = Own();
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (lease.status().ok() && std::chrono::steady_clock::now() < give_up)
    std::this_thread::yield();
  EXPECT_TRUE(absl::IsNotFound(lease.status()));
}

TEST_F(LeaseHandleTest, ACreationThatTimesOutIsUndone) {
  EXPECT_CALL(*mock, BatchCreateLeases).WillOnce(Return(absl::DeadlineExceededError("late")));
  EXPECT_CALL(*mock, DeleteLease).Times(2).WillRepeatedly(Return(v1::DeleteLeaseResponse()));
  v1::BatchCreateLeasesRequest request;
  request.set_count(2);
  EXPECT_TRUE(absl::IsDeadlineExceeded(client.CreateOwned(request).status()));
}

}  // namespace

}  // namespace gpukeeper
