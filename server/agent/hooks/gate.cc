#include "server/agent/hooks/gate.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#include "server/agent/hooks/barrier_flags.h"
#include "server/agent/hooks/caller.h"

namespace gpukeeper::agent {
namespace {

// The numbers and layouts are those of NVIDIA's open-gpu-kernel-modules, the same from 535 on.
constexpr unsigned kNvidiaType = 'F';
constexpr unsigned kFreeRequest = 0x29;
constexpr unsigned kControlRequest = 0x2A;
constexpr unsigned kAllocateRequest = 0x2B;
constexpr unsigned kDuplicateRequest = 0x34;
constexpr unsigned kShareRequest = 0x35;
constexpr unsigned kDmaBufRequest = 0xD9;
constexpr uint32_t kDeviceMemoryClass = 0x40;
constexpr uint32_t kNoMemoryStatus = 0x51;
// The part of a memory allocation's parameters that every driver has.
constexpr size_t kMemoryParameterBytes = 120;
// Memory that is exported over NVLink, imported from there, or multicast.
constexpr std::array<uint32_t, 5> kFabricClasses = {0xE0, 0xF8, 0xF9, 0xFB, 0xFD};
// To and from a file descriptor.
constexpr std::array<uint32_t, 2> kExportCommands = {0x3D05, 0x3D0B};
constexpr std::array<uint32_t, 2> kImportCommands = {0x3D06, 0x3D0C};

int (*kernel_entry)(int, uint64_t, ...) = nullptr;
// The client that last allocated device memory. A checkpoint ends by freeing it.
std::atomic<uint32_t> memory_client = 0;
// From then until ResetRestoreWait.
std::atomic<bool> is_checkpointed = false;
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

// It comes last, except in the longer form of an allocation.
uint32_t StatusOf(unsigned number, std::span<const uint32_t> words) {
  return number == kAllocateRequest && words.size() == 12 ? words[10] : words.back();
}

bool IsDriversThread() {
  const Caller* caller = Caller::Current();
  return caller != nullptr && caller->role == Caller::Role::kExempt;
}

void Observe(unsigned number, std::span<const uint32_t> words) {
  // A request that the kernel has refused, such as a probe for a feature, shares nothing.
  if (StatusOf(number, words) != 0) return;
  if (number == kFreeRequest && words[2] == words[0]) {
    ForgetOwnClient(words[0]);
    if (words[0] == memory_client && (barrier_flags & kBarrierClosed) != 0) is_checkpointed = true;
  }
  if (number == kAllocateRequest) {
    NoteOwnClient(words[0]);
    if (words[3] == kDeviceMemoryClass) memory_client = words[0];
  }
  const char* how = SharingIn(number, words);

  // What the driver's own threads do, as in a checkpoint, is not the job's sharing.
  if (how == nullptr || IsDriversThread()) return;
  const char* none = nullptr;
  sharing.compare_exchange_strong(none, how);
}

// What a request points to, as far as its size is known.
std::span<std::byte> ParametersOf(unsigned number, std::span<const uint32_t> words) {
  size_t size = 0;
  if (number == kControlRequest && words.size() == 8) size = words[6];
  if (number == kAllocateRequest && words.size() >= 8 && words[3] == kDeviceMemoryClass)
    size = kMemoryParameterBytes;
  std::byte* start = nullptr;
  if (size > 0) std::memcpy(static_cast<void*>(&start), &words[4], sizeof start);
  return {start, start != nullptr ? size : 0};
}

int RepeatUntilThereIsRoom(int file, uint64_t request, std::span<uint32_t> words) {
  // The kernel overwrites parts of a request that it refuses.
  const std::span<std::byte> parameters = ParametersOf(_IOC_NR(request), words);
  const std::vector<uint32_t> asked(words.begin(), words.end());
  const std::vector<std::byte> asked_parameters(parameters.begin(), parameters.end());
  while (true) {
    const int result = kernel_entry(file, request, words.data());
    if (result != 0 || StatusOf(_IOC_NR(request), words) != kNoMemoryStatus) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::ranges::copy(asked, words.begin());
    std::ranges::copy(asked_parameters, parameters.begin());
  }
}

int PassGate(int file, uint64_t request, void* argument) {
  const std::span words(static_cast<uint32_t*>(argument), _IOC_SIZE(request) / sizeof(uint32_t));
  if (_IOC_TYPE(request) != kNvidiaType || words.size() < 4 || argument == nullptr)
    return kernel_entry(file, request, argument);
  const unsigned number = _IOC_NR(request);
  const bool may_wait = is_checkpointed && (barrier_flags & kBarrierClosed) != 0 &&
                        (number == kAllocateRequest || number == kControlRequest);
  const int result = may_wait ? RepeatUntilThereIsRoom(file, request, words)
                              : kernel_entry(file, request, argument);
  if (result == 0) Observe(number, words);
  return result;
}

}  // namespace

void InstallGate(const ImportTable& imports) {
  kernel_entry = reinterpret_cast<decltype(kernel_entry)>(imports.Target("ioctl"));
  if (kernel_entry != nullptr) imports.Rebind("ioctl", reinterpret_cast<void*>(PassGate));
}

void ResetRestoreWait() { is_checkpointed = false; }

Result<> CheckSharesNoMemory() {
  if (const char* how = sharing) {
    return Fail(Reason::kNotSuspendable,
                "The process has {}. Suspending it could harm it, or whoever shares that memory.",
                how);
  }
  if (memory_client != 0) return {};
  return Fail(Reason::kNotSuspendable,
              "The agent does not see this driver's requests to the kernel, so it cannot tell "
              "whether the process shares GPU memory.");
}

}  // namespace gpukeeper::agent
