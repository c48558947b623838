#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_SPELLING_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_SPELLING_H_

#include <string>

#include "absl/strings/ascii.h"

namespace gpukeeper::kubernetes {

// Whether a name begins with gpukeeper, also as in gpukeeper.io/memory or GPU-Keeper.
inline bool LooksLikeOurs(const std::string& key) {
  std::string plain = absl::AsciiStrToLower(key);
  std::erase_if(plain, [](char letter) { return letter == '-' || letter == '_'; });
  return plain.starts_with("gpukeeper");
}

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_SPELLING_H_
