#ifndef GPUKEEPER_COMMON_PCI_ADDRESS_H_
#define GPUKEEPER_COMMON_PCI_ADDRESS_H_

#include <optional>
#include <string>
#include <string_view>

namespace gpukeeper {

// Reads [domain:]bus:device.function as nvidia-smi or lspci print it, and gives nvidia-smi's form,
// "00000000:3B:00.0". No domain is domain 0.
std::optional<std::string> CanonicalPciAddress(std::string_view text);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_PCI_ADDRESS_H_
