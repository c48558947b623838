#ifndef GPUKEEPER_CORE_BASE_OWNED_FILE_H_
#define GPUKEEPER_CORE_BASE_OWNED_FILE_H_

#include <unistd.h>

#include "core/base/owned.h"

namespace gpukeeper {

struct FileRef {
  int descriptor;
};
using OwnedFile = Owned<FileRef>;

inline OwnedFile OwnFile(int descriptor) {
  return {{descriptor}, Cleanup([descriptor] { close(descriptor); })};
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_OWNED_FILE_H_
