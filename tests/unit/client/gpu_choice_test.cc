#include "client/cli/gpu_choice.h"

#include <gmock/gmock.h>

namespace gpukeeper::cli {
namespace {

using testing::HasSubstr;

std::vector<v1::Device> Node() {
  std::vector<v1::Device> devices;
  for (const auto& [uuid, pci] : {std::pair("GPU-8f3a11", "00000000:3B:00.0"),
                                  {"GPU-8f3b22", "00000001:00:00.0"},
                                  {"GPU-712345", "00000002:00:00.0"}}) {
    v1::Device& device = devices.emplace_back();
    device.set_index(devices.size() - 1);
    device.set_uuid(uuid);
    device.set_pci_address(pci);
  }
  return devices;
}

TEST(ChooseGpu, TakesEachSpelling) {
  for (const char* text : {"0", "devices/0", "GPU-8f3a11", "gpu-8F3A", "8f3a", "3b:00.0",
                           "0000:3b:00.0", "00000000:3B:00.0", " 0 "}) {
    EXPECT_EQ(ChooseGpu(text, Node()).value().index(), 0) << text;
  }
  for (const char* text : {"2", "7123", "GPU-7", "0002:00:00.0"})
    EXPECT_EQ(ChooseGpu(text, Node()).value().index(), 2) << text;
  EXPECT_EQ(ChooseGpu("", std::vector{Node()[1]}).value().index(), 1);
}

TEST(ChooseGpu, NeverGuesses) {
  EXPECT_THAT(ChooseGpu("8f3", Node()).status().message(),
              HasSubstr("fits the GPUs 0 (GPU-8f3a11, 00000000:3B:00.0), 1 ("));
  EXPECT_THAT(ChooseGpu("00:00.0", Node()).status().message(), HasSubstr("ambiguous"));
  EXPECT_THAT(ChooseGpu("", Node()).status().message(), HasSubstr("--gpu"));
  for (const char* text : {"7", "3", "-1", "0001:3b:00.0", "beef"})
    EXPECT_TRUE(absl::IsNotFound(ChooseGpu(text, Node()).status())) << text;
}

}  // namespace

}  // namespace gpukeeper::cli
