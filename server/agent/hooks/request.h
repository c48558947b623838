#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_REQUEST_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_REQUEST_H_

#include <cstdint>
#include <span>

#include "core/gate/requests.h"

namespace gpukeeper::agent {

// One of the driver's requests to the kernel, as the gate has caught it.
struct KernelRequest {
  // Passes it on, with each handle that has an alias replaced by that.
  int Send() const;

  // For an allocation: the kernel knows the object by a new handle from now on, and the driver
  // still by its own.
  void GiveAlias() const;

  template <typename Layout>
  Layout* As() const {
    return kernel::As<Layout>(code, argument);
  }

  // Empty for a request to another module.
  std::span<uint32_t> words() const;
  // Empty for anything but a control.
  std::span<std::byte> control_parameters() const;
  uint32_t status() const;

  kernel::Entry entry;
  int file;
  uint64_t code;
  void* argument;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_REQUEST_H_
