// Tests code that uses a Client, with no daemon.

#include <gtest/gtest.h>

#include "gpukeeper/client.h"
#include "gpukeeper/mock_connection.h"

namespace {

TEST(Quickstart, SeesALostGpu) {
  gpukeeper::v1::MemoryInfo memory;
  memory.set_free_bytes(1024);
  const auto mock = std::make_shared<gpukeeper::MockConnection>();
  EXPECT_CALL(*mock, GetMemoryInfo)
      .WillOnce(testing::Return(memory))
      .WillOnce(testing::Return(
          gpukeeper::MakeError(absl::StatusCode::kUnavailable, "Lost.", "DEVICE_LOST")));

  const gpukeeper::Client client(mock);
  EXPECT_EQ(client.GetMemoryInfo({})->free_bytes(), 1024U);
  EXPECT_EQ(gpukeeper::ErrorReason(client.GetMemoryInfo({}).status()), "DEVICE_LOST");
}

}  // namespace
