#include "server/agent/python_lock.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

namespace gpukeeper::agent {
namespace {

using Object = PythonApi::Object;

std::atomic<std::thread::id> holder;
// Only the holder uses it.
int depth = 0;

// Kept from before the functions existed: looking symbols up in a forked child could block.
const PythonApi* found = nullptr;

Object None() { return found->build_value(""); }

constexpr std::array<PythonApi::Method, 3> kMethods = {{
    {"acquire_lock",
     [](Object, Object) {
       AcquirePythonLock(*found);
       return None();
     }},
    {"release_lock",
     [](Object, Object) {
       ReleasePythonLock();
       return None();
     }},
    {"reset_lock",
     [](Object, Object) {
       depth = 0;
       holder = std::thread::id();
       return None();
     }},
}};

}  // namespace

void AcquirePythonLock(const PythonApi& python) {
  const std::thread::id self = std::this_thread::get_id();
  for (std::thread::id seen; !holder.compare_exchange_strong(seen, self) && seen != self;
       seen = {}) {
    void* state = python.step_out();
    usleep(200);
    python.step_in(state);
  }
  ++depth;
}

void ReleasePythonLock() {
  if (holder == std::this_thread::get_id() && --depth == 0) holder = std::thread::id();
}

bool AddLockFunctions(const PythonApi& python, Object names) {
  if (found == nullptr) found = new PythonApi(python);
  return python.AddFunctions(names, kMethods);
}

}  // namespace gpukeeper::agent
