#ifndef GPUKEEPER_SERVER_AGENT_REGISTRY_H_
#define GPUKEEPER_SERVER_AGENT_REGISTRY_H_

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "core/base/owned.h"
#include "gpukeeper/agent.h"

namespace gpukeeper::agent {

struct RegisteredPool {
  void* handle;
  int ordinal;
};
struct NamedRange {
  uintptr_t address;
  uint64_t bytes;
};
struct ReleaseCallback {
  gpukeeper_release_fn function;
  void* user_data;
};

// The ids of managed allocations that have no name begin with this.
inline constexpr std::string_view kUnnamedBufferStart = "managed-";

// What the workload has declared through gpukeeper/agent.h. Thread-safe.
class Registry {
 public:
  using Thing = std::variant<RegisteredPool, NamedRange, ReleaseCallback>;

  // Never destroyed.
  static Registry& Get();

  // Returns a handle, or one of the header's errors.
  int Add(const char* name, Thing thing);
  // Waits until no other thread has it on loan.
  void Remove(int handle);

  // By name. Use pools and callbacks only through a loan.
  template <typename T>
  std::map<std::string, T> List() const {
    const std::scoped_lock lock(mutex_);
    std::map<std::string, T> things;
    for (const auto& [handle, entry] : entries_) {
      if (const T* thing = std::get_if<T>(&entry.thing); thing && !entry.removed)
        things.emplace(entry.name, *thing);
    }
    return things;
  }

  template <typename T>
  struct Loan {
    T thing;
    Cleanup give_back;
  };
  // Empty if it has been removed.
  template <typename T>
  std::optional<Loan<T>> Borrow(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    for (auto& [handle, entry] : entries_) {
      if (const T* thing = std::get_if<T>(&entry.thing);
          thing && !entry.removed && entry.name == name)
        return Loan<T>{*thing, Lend(handle, entry)};
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    std::string name;
    Thing thing;
    // One thread at a time borrows a kind of thing.
    std::thread::id borrower;
    bool removed = false;
  };

  Cleanup Lend(int handle, Entry& entry);

  mutable std::mutex mutex_;
  std::condition_variable returned_;
  std::map<int, Entry> entries_;
  int last_handle_ = 0;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_REGISTRY_H_
