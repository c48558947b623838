#include <pthread.h>

#include <atomic>
#include <future>

#include "core/cuda/exit_watch.h"
#include "core/wire/frame.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/hooks.h"
#include "server/agent/lease_link.h"
#include "server/agent/link.h"
#include "server/agent/options.h"
#include "server/agent/quiet_thread.h"
#include "server/agent/registry.h"
#include "server/agent/sibling_link.h"

namespace gpukeeper::agent {
namespace {

// In the child of a workload, the agent's threads are gone and may have left locks taken.
std::atomic<bool> forked = false;

void BeforeFork() { MutexOfNewLeases().lock(); }

void AfterForkInParent() { MutexOfNewLeases().unlock(); }

void AfterForkInChild() {
  MutexOfNewLeases().unlock();
  forked = true;
  CloseLink();
  CloseSiblingSocket();
  Accounts::CloseFilesInChild();
}

void Start() {
  Options::Get();
  // Both fail only without memory, and then no agent is better than a careless one.
  if (!cuda::WatchForExit() || pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild) != 0)
    return;
  InstallHooks();
  std::promise<void> settled;
  const std::future<void> first_try = settled.get_future();
  StartQuietThread([settled = std::move(settled), done = false]() mutable {
    KeepLink([&] {
      if (!std::exchange(done, true)) settled.set_value();
    });
  });
  // The driver is about to read the GPU's size, which for a holder is to be its limit.
  constexpr std::chrono::seconds kLeaseTimeout{10};
  if (first_try.wait_for(wire::kWelcomeTimeout) == std::future_status::timeout &&
      !Options::Get().lease_tokens.empty())
    first_try.wait_for(kLeaseTimeout);
}

// No exception may reach the workload.
int Shielded(const auto& body) noexcept {
  try {
    return forked ? -ENOSYS : body();
  } catch (...) {
    return -ENOSPC;
  }
}

int Register(bool valid, const char* name, Registry::Thing thing) {
  return Shielded([&] { return valid ? Registry::Get().Add(name, thing) : -EINVAL; });
}

}  // namespace

extern "C" {

// The driver calls this within cuInit, so it must make no CUDA call.
int InitializeInjection() {
  static std::atomic_flag started;
  Shielded([] {
    if (!started.test_and_set()) Start();
    return 0;
  });
  return 1;
}

int gpukeeper_agent_register_pool(const char* name, void* pool, int device) {
  return Register(pool != nullptr && device >= 0, name, RegisteredPool{pool, device});
}

int gpukeeper_agent_register_buffer(const char* name, const void* address, uint64_t bytes) {
  return Register(address != nullptr && bytes > 0, name,
                  NamedRange{reinterpret_cast<uintptr_t>(address), bytes});
}

int gpukeeper_agent_register_callback(const char* name, gpukeeper_release_fn callback,
                                      void* user_data) {
  return Register(callback != nullptr, name, ReleaseCallback{callback, user_data});
}

void gpukeeper_agent_unregister(int handle) {
  Shielded([&] {
    Registry::Get().Remove(handle);
    return 0;
  });
}

}  // extern "C"

}  // namespace gpukeeper::agent
