#include "server/agent/hooks/hooks.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "server/agent/hooks/barrier.h"
#include "server/agent/hooks/caller.h"
#include "server/agent/hooks/fast_checkpoint.h"
#include "server/agent/hooks/gate.h"

namespace gpukeeper::agent {
namespace {

const ImportTable* hooked_driver = nullptr;
pid_t hooked_pid = 0;

}  // namespace

void InstallHooks() {
  std::optional<ImportTable> imports = ImportTable::OfDriver();
  if (!imports || !Caller::Prepare()) return;
  hooked_driver = new ImportTable(*std::move(imports));
  hooked_pid = getpid();
  PrepareFastCheckpoints(*hooked_driver);
  // The gate first, so that the barrier counts its requests as guarded sections.
  InstallGate(*hooked_driver);
  InstallBarrier(*hooked_driver);
}

const ImportTable& HookedDriver() { return *hooked_driver; }

bool IsForkedChild() { return getpid() != hooked_pid; }

}  // namespace gpukeeper::agent
