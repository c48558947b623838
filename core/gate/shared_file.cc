#include "core/gate/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

namespace gpukeeper {

SharedFile::SharedFile(OwnedFile file, ino_t inode, void* address, size_t bytes)
    : file_(std::move(file)),
      inode_(inode),
      address_(address),
      unmap_([address, bytes] { munmap(address, bytes); }) {}

Result<SharedFile> SharedFile::Create(const char* name, size_t bytes) {
  const int created = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (created < 0) return FailWithErrno("make a memory file");
  OwnedFile file = OwnFile(created);
  if (ftruncate(created, static_cast<off_t>(bytes)) != 0 ||
      fcntl(created, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
    return FailWithErrno("size a memory file");
  return Open(std::move(file), bytes, /*is_writable=*/true);
}

Result<SharedFile> SharedFile::Open(OwnedFile file, size_t bytes, bool is_writable) {
  // The seals first: any other kind of file could make fstat block.
  const int seals = fcntl(file.descriptor, F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.descriptor, &status) != 0 ||
      std::cmp_not_equal(status.st_size, bytes))
    return Fail(Reason::kInvalidArgument, "The shared file is of another kind or release.");
  void* address = mmap(nullptr, bytes, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_SHARED,
                       file.descriptor, 0);
  if (address == MAP_FAILED) return FailWithErrno("map a shared file");
  madvise(address, bytes, MADV_DONTFORK);
  return SharedFile(std::move(file), status.st_ino, address, bytes);
}

}  // namespace gpukeeper
