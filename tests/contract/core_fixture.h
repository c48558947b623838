#ifndef GPUKEEPER_TESTS_CONTRACT_CORE_FIXTURE_H_
#define GPUKEEPER_TESTS_CONTRACT_CORE_FIXTURE_H_

#include <memory>

#include "core/cuda/device.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper::cuda {

// The first GPU. Each case expects a process of its own, as test_core.py gives it.
class CoreTest : public testing::Test {
 protected:
  uint64_t FreeBytes() const { return Must(device.Memory()).free_bytes; }

  std::unique_ptr<Driver> driver = Must(Driver::Load(
      {.on_cleanup_error = [](const Error& error) { ADD_FAILURE() << error.message; }}));
  Devices devices = Must(Devices::Open(*driver));
  Device& device = *Must(devices.Get(0));
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_TESTS_CONTRACT_CORE_FIXTURE_H_
