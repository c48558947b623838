#include "server/agent/hooks/sharing.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/gate/requests.h"
#include "server/agent/hooks/caller.h"

namespace gpukeeper::agent {
namespace {

constexpr unsigned kFreeRequest = kernel::FreeRequest::kNumber;
constexpr unsigned kControlRequest = kernel::ControlRequest::kNumber;
constexpr unsigned kAllocateRequest = kernel::AllocateRequest::kNumber;
constexpr unsigned kDuplicateRequest = 0x34;
constexpr unsigned kShareRequest = 0x35;
constexpr unsigned kDmaBufRequest = 0xD9;
// Memory that is exported over NVLink, imported from there, or multicast.
constexpr std::array<uint32_t, 5> kFabricClasses = {0xE0, 0xF8, 0xF9, 0xFB, 0xFD};
// To and from a file descriptor.
constexpr std::array<uint32_t, 2> kExportCommands = {0x3D05, 0x3D0B};
constexpr std::array<uint32_t, 2> kImportCommands = {0x3D06, 0x3D0C};

// How it first shared memory.
std::atomic<const char*> sharing = nullptr;
// The kernel's handles for this process.
std::array<std::atomic<uint32_t>, 32> own_clients;

bool IsOwnClient(uint32_t client) {
  return std::ranges::any_of(own_clients, [&](const auto& known) { return known == client; });
}

void NoteOwnClient(uint32_t client) {
  if (IsOwnClient(client)) return;
  for (std::atomic<uint32_t>& known : own_clients) {
    uint32_t found = 0;
    if (known.compare_exchange_strong(found, client) || found == client) return;
  }
}

void ForgetOwnClient(uint32_t client) {
  for (std::atomic<uint32_t>& known : own_clients) {
    uint32_t expected = client;
    known.compare_exchange_strong(expected, 0);
  }
}

// A request has at least four `words`, of which the first is the caller's client.
const char* SharingIn(unsigned number, std::span<const uint32_t> words) {
  switch (number) {
    case kShareRequest:
      return "exported GPU memory through CUDA IPC";
    case kDuplicateRequest:
      if (words[3] == words[0] || IsOwnClient(words[3])) return nullptr;
      return "imported GPU memory through CUDA IPC";
    case kDmaBufRequest:
      return "exported GPU memory to another device";
    case kAllocateRequest:
      return std::ranges::contains(kFabricClasses, words[3]) ? "shared GPU memory over NVLink"
                                                             : nullptr;
    case kControlRequest:
      if (std::ranges::contains(kExportCommands, words[2]))
        return "exported GPU memory as a file descriptor";
      if (std::ranges::contains(kImportCommands, words[2]))
        return "imported GPU memory from a file descriptor";
      return nullptr;
    default:
      return nullptr;
  }
}

bool IsDriversThread() {
  const Caller* caller = Caller::Current();
  return caller != nullptr && caller->role == Caller::Role::kExempt;
}

}  // namespace

void WatchForSharing(unsigned number, std::span<const uint32_t> words) {
  if (number == kFreeRequest && words[2] == words[0]) ForgetOwnClient(words[0]);
  if (number == kAllocateRequest) NoteOwnClient(words[0]);
  const char* how = SharingIn(number, words);
  // What the driver's own threads do, as in a checkpoint, is not the job's sharing.
  if (how == nullptr || IsDriversThread()) return;
  const char* none = nullptr;
  sharing.compare_exchange_strong(none, how);
}

const char* HowMemoryIsShared() { return sharing; }

}  // namespace gpukeeper::agent
