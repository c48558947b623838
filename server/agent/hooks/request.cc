#include "server/agent/hooks/request.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "core/gate/kernel_device.h"

namespace gpukeeper::agent {
namespace {

struct Alias {
  uint32_t client;
  uint32_t parent;
  uint32_t drivers_handle;
  uint32_t kernels_handle;
};

std::atomic<bool> has_aliases = false;
std::mutex aliases_mutex;

// Never destroyed, since the driver makes requests during exit.
std::vector<Alias>& Aliases() {
  static auto& aliases = *new std::vector<Alias>;
  return aliases;
}

void ReplaceWord(std::span<std::byte> bytes, uint32_t from, uint32_t to) {
  for (; bytes.size() >= sizeof from; bytes = bytes.subspan(sizeof from)) {
    if (std::memcmp(bytes.data(), &from, sizeof from) == 0)
      std::memcpy(bytes.data(), &to, sizeof to);
  }
}

// A request begins with its client and two handles. Some controls name objects in their parameters.
void ReplaceHandle(const KernelRequest& request, uint32_t client, uint32_t from, uint32_t to) {
  if (request.words()[0] != client) return;
  ReplaceWord(std::as_writable_bytes(request.words().subspan(1, 2)), from, to);
  ReplaceWord(request.control_parameters(), from, to);
}

}  // namespace

int KernelRequest::Send() const {
  if (!has_aliases || words().empty()) return entry(file, code, argument);
  std::unique_lock lock(aliases_mutex);
  const std::vector<Alias> aliases = Aliases();
  if (const auto* freed = As<kernel::FreeRequest>()) {
    std::erase_if(Aliases(), [&](const Alias& alias) {
      return alias.client == freed->client &&
             (freed->handle == alias.client || freed->handle == alias.parent ||
              freed->handle == alias.drivers_handle);
    });
    has_aliases = !Aliases().empty();
  }
  lock.unlock();
  for (const Alias& alias : aliases)
    ReplaceHandle(*this, alias.client, alias.drivers_handle, alias.kernels_handle);
  const int result = entry(file, code, argument);
  for (const Alias& alias : aliases)
    ReplaceHandle(*this, alias.client, alias.kernels_handle, alias.drivers_handle);
  return result;
}

void KernelRequest::GiveAlias() const {
  const auto& allocation = *As<kernel::AllocateRequest>();
  const std::scoped_lock lock(aliases_mutex);
  std::erase_if(Aliases(), [&](const Alias& alias) {
    return alias.client == allocation.client && alias.drivers_handle == allocation.handle;
  });
  Aliases().push_back({allocation.client, allocation.parent, allocation.handle, NewHandle()});
  has_aliases = true;
}

std::span<uint32_t> KernelRequest::words() const {
  const size_t count = _IOC_SIZE(code) / sizeof(uint32_t);
  return {static_cast<uint32_t*>(argument),
          _IOC_TYPE(code) == kernel::kType && count >= 4 ? count : 0};
}

std::span<std::byte> KernelRequest::control_parameters() const {
  const auto* control = As<kernel::ControlRequest>();
  if (control == nullptr || control->parameters == nullptr) return {};
  return {static_cast<std::byte*>(control->parameters), control->size};
}

// It comes last, except in an allocation.
uint32_t KernelRequest::status() const {
  const auto* allocation = As<kernel::AllocateRequest>();
  return allocation != nullptr ? allocation->status : words().back();
}

}  // namespace gpukeeper::agent
