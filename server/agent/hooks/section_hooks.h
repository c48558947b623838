#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_SECTION_HOOKS_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_SECTION_HOOKS_H_

#include "core/gate/import_table.h"

namespace gpukeeper::agent {

// Makes the threads that the driver starts exempt.
void HookThreadStarts(const ImportTable& imports);

// Keeps each Caller's count of guarded sections. False if the driver's locks cannot be followed.
bool HookSections(const ImportTable& imports);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_SECTION_HOOKS_H_
