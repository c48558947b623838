#ifndef GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_
#define GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_

#include "server/daemon/api/lease_view.h"
#include "server/daemon/api/memory_shortcut.h"
#include "server/daemon/api/node_view.h"
#include "server/daemon/api/rpc/router.h"
#include "server/daemon/api/targets.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/gpu/sampler.h"
#include "server/daemon/hosted/driver_switch.h"
#include "server/daemon/hosted/prober.h"
#include "server/daemon/hosted/registry.h"
#include "server/daemon/jobs/agents.h"
#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/jobs/process_table.h"
#include "server/daemon/jobs/suspender.h"
#include "server/daemon/jobs/user_directory.h"
#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/lease_manager.h"
#include "server/daemon/memory/lease_resizer.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/wait_table.h"
#include "server/daemon/observe/counters.h"
#include "server/daemon/observe/event_log.h"
#include "server/daemon/observe/history.h"
#include "server/daemon/runtime/async.h"
#include "server/daemon/store/records.h"

namespace gpukeeper {

// Each gives the router the handlers of one group of RPCs. The protos have their contracts.
void AddDeviceHandlers(Router& router, Inventory& inventory, Admission& admission, Sampler& sampler,
                       NodeView& view, MemoryShortcut& shortcut);
void AddEventHandlers(Router& router, Inventory& inventory, EventLog& events, Sampler& sampler,
                      NodeView& view);
void AddMaintenanceHandlers(Router& router, Inventory& inventory, Records& records,
                            Sampler& sampler, Prober& prober, DriverSwitch& driver_switch,
                            NodeView& view);
void AddContextHandlers(Router& router, Inventory& inventory, ContextRegistry& contexts,
                        const Agents& agents, const ProcessTable& processes,
                        const TargetResolver& targets);
void AddPoolHandlers(Router& router, Counters& counters, const TargetResolver& targets);
void AddBufferHandlers(Router& router, Inventory& inventory, const TargetResolver& targets);
void AddProcessHandlers(Router& router, Loop& loop, Inventory& inventory, ProcReader& proc,
                        const Agents& agents, const ProcessTable& processes, const Records& records,
                        const Holds& holds, Counters& counters, Suspender& suspender,
                        WaitTable& waits);
void AddLeaseHandlers(Router& router, Inventory& inventory, Records& records, ProcReader& proc,
                      LeaseTable& lease_table, LeaseQueue& queue, QueueScheduler& scheduler,
                      LeaseManager& lease_manager, LeaseResizer& resizer, HolderFinder& holders,
                      const LeaseView& view);
void AddUsageHandlers(Router& router, History& history);
void AddLeaseReadHandlers(Router& router, Loop& loop, Inventory& inventory, Admission& admission,
                          Records& records, ProcReader& proc, const LeaseQueue& queue,
                          const WaitTable& waits, UserDirectory& users, const LeaseView& view);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_
