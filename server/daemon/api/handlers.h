#ifndef GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_
#define GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_

#include "gpukeeper/v1/buffer_service.pb.h"
#include "gpukeeper/v1/context_service.pb.h"
#include "gpukeeper/v1/device_service.pb.h"
#include "gpukeeper/v1/lease_service.pb.h"
#include "gpukeeper/v1/pool_service.pb.h"
#include "gpukeeper/v1/process_service.pb.h"
#include "server/daemon/api/call.h"
#include "server/daemon/api/outlet.h"

namespace gpukeeper::handlers {

// Each service's methods with their response types. The protos give the contracts.

#define GPUKEEPER_DEVICE_METHODS(X)               \
  X(GetNode, Node)                                \
  X(ListDevices, ListDevicesResponse)             \
  X(GetDevice, Device)                            \
  X(GetMemoryInfo, MemoryInfo)                    \
  X(ListEvents, ListEventsResponse)               \
  X(ProbeDevice, ProbeDeviceResponse)             \
  X(CordonDevice, CordonDeviceResponse)           \
  X(UncordonDevice, UncordonDeviceResponse)       \
  X(ClearDeviceFaults, ClearDeviceFaultsResponse) \
  X(DetachDriver, DetachDriverResponse)           \
  X(AttachDriver, AttachDriverResponse)

#define GPUKEEPER_CONTEXT_METHODS(X)                \
  X(CreateContext, Context)                         \
  X(GetContext, Context)                            \
  X(ListContexts, ListContextsResponse)             \
  X(DeleteContext, DeleteContextResponse)           \
  X(SynchronizeContext, SynchronizeContextResponse) \
  X(ResetContext, ResetContextResponse)             \
  X(GetLimits, Limits)                              \
  X(UpdateLimits, Limits)

#define GPUKEEPER_POOL_METHODS(X)           \
  X(CreatePool, Pool)                       \
  X(GetPool, Pool)                          \
  X(ListPools, ListPoolsResponse)           \
  X(UpdatePool, Pool)                       \
  X(TrimPool, TrimPoolResponse)             \
  X(DeletePool, DeletePoolResponse)         \
  X(SetCurrentPool, SetCurrentPoolResponse) \
  X(ResetPoolPeaks, ResetPoolPeaksResponse)

#define GPUKEEPER_BUFFER_METHODS(X)         \
  X(CreateBuffer, Buffer)                   \
  X(GetBuffer, Buffer)                      \
  X(ListBuffers, ListBuffersResponse)       \
  X(ReadBuffer, ReadBufferResponse)         \
  X(WriteBuffer, WriteBufferResponse)       \
  X(AdviseBuffer, AdviseBufferResponse)     \
  X(PrefetchBuffer, PrefetchBufferResponse) \
  X(DeleteBuffer, DeleteBufferResponse)

#define GPUKEEPER_PROCESS_METHODS(X)        \
  X(ListProcesses, ListProcessesResponse)   \
  X(GetProcess, Process)                    \
  X(ReclaimMemory, ReclaimMemoryResponse)   \
  X(SuspendProcess, SuspendProcessResponse) \
  X(ResumeProcess, ResumeProcessResponse)

#define GPUKEEPER_LEASE_METHODS(X)                \
  X(CreateLease, Lease)                           \
  X(BatchCreateLeases, BatchCreateLeasesResponse) \
  X(GetLease, Lease)                              \
  X(ListLeases, ListLeasesResponse)               \
  X(RenewLease, RenewLeaseResponse)               \
  X(ClaimLease, ClaimLeaseResponse)               \
  X(DeleteLease, DeleteLeaseResponse)

#define GPUKEEPER_DECLARE(Method, Response) \
  Async<v1::Response> Method(const Call& call, const v1::Method##Request& request);
GPUKEEPER_DEVICE_METHODS(GPUKEEPER_DECLARE)
GPUKEEPER_CONTEXT_METHODS(GPUKEEPER_DECLARE)
GPUKEEPER_POOL_METHODS(GPUKEEPER_DECLARE)
GPUKEEPER_BUFFER_METHODS(GPUKEEPER_DECLARE)
GPUKEEPER_PROCESS_METHODS(GPUKEEPER_DECLARE)
GPUKEEPER_LEASE_METHODS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE

// DeviceService's streams. They end only with an error.
Async<> WatchDevices(const Call& call, const v1::WatchDevicesRequest& request, Outlet& outlet);
Async<> WatchEvents(const Call& call, const v1::WatchEventsRequest& request, Outlet& outlet);

// Brings the sampler's readings and CUDA's properties up to date, as far as the deadline allows,
// for one device or for an empty id all. Returns, by UUID, why properties could not be read.
Async<std::map<std::string, Error>> ReadDevices(const Call& call, std::string id);

}  // namespace gpukeeper::handlers

#endif  // GPUKEEPER_SERVER_DAEMON_API_HANDLERS_H_
