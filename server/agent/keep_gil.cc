#include "server/agent/keep_gil.h"

#include <pthread.h>

#include <atomic>

#include "core/gate/import_table.h"

namespace gpukeeper::agent {
namespace {

constexpr const char* kSaveThread = "PyEval_SaveThread";
constexpr const char* kRestoreThread = "PyEval_RestoreThread";

std::atomic<void* (*)()> save_thread = nullptr;
std::atomic<void (*)(void*)> restore_thread = nullptr;
// Guarded by the GIL.
pthread_t gil_keeper;

// A null state stands for a GIL that was kept.
void* SaveUnlessKept() { return pthread_self() == gil_keeper ? nullptr : save_thread.load()(); }

void RestoreUnlessKept(void* state) {
  if (state != nullptr) restore_thread.load()(state);
}

}  // namespace

std::optional<Cleanup> KeepGilIn(const char* path) {
  const std::optional<ImportTable> imports = ImportTable::Of(path);
  if (!imports) return std::nullopt;
  void* save = imports->Target(kSaveThread);
  void* restore = imports->Target(kRestoreThread);
  if (save == nullptr || restore == nullptr) return std::nullopt;
  save_thread = reinterpret_cast<void* (*)()>(save);
  restore_thread = reinterpret_cast<void (*)(void*)>(restore);
  gil_keeper = pthread_self();
  Cleanup put_back([imports = *imports, save, restore] {
    imports.Rebind(kSaveThread, save);
    imports.Rebind(kRestoreThread, restore);
  });
  if (imports->Rebind(kRestoreThread, reinterpret_cast<void*>(RestoreUnlessKept)) &&
      imports->Rebind(kSaveThread, reinterpret_cast<void*>(SaveUnlessKept)))
    return put_back;
  return std::nullopt;
}

}  // namespace gpukeeper::agent
