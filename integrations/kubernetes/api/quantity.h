#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_QUANTITY_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_QUANTITY_H_

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>

namespace gpukeeper::kubernetes {

// The bytes in a Kubernetes quantity, such as 8Gi, 8G or 8e9, or in a size as the CLI takes it.
std::expected<uint64_t, std::string> ParseQuantity(std::string_view text);

// As ParseQuantity, for what a job needs on a GPU. It refuses a slip of the unit, such as 24000 or
// 512m.
std::expected<uint64_t, std::string> ParseJobQuantity(std::string_view text);

// As ParseQuantity, but "none" is the largest number.
std::expected<uint64_t, std::string> ParseLimit(std::string_view text);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_QUANTITY_H_
