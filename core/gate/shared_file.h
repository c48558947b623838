#ifndef GPUKEEPER_CORE_GATE_SHARED_FILE_H_
#define GPUKEEPER_CORE_GATE_SHARED_FILE_H_

#include <sys/types.h>

#include <cstddef>

#include "core/base/error.h"
#include "core/base/owned_file.h"

namespace gpukeeper {

// A memory file of a fixed size, mapped. Whoever else has it can change its bytes at any time, but
// cannot shrink it. A forked child does not get the mapping.
class SharedFile {
 public:
  static Result<SharedFile> Create(const char* name, size_t bytes);
  // For a descriptor from a process that is not trusted.
  static Result<SharedFile> Open(OwnedFile file, size_t bytes, bool is_writable);

  int descriptor() const { return file_.descriptor; }
  ino_t inode() const { return inode_; }
  template <typename Data>
  Data& As() const {
    return *static_cast<Data*>(address_);
  }

 private:
  SharedFile(OwnedFile file, ino_t inode, void* address, size_t bytes);

  OwnedFile file_;
  ino_t inode_;
  void* address_;
  Cleanup unmap_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_SHARED_FILE_H_
