#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_METHODS_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_METHODS_H_

#include "gpukeeper/v1/buffer_service.pb.h"
#include "gpukeeper/v1/context_service.pb.h"
#include "gpukeeper/v1/device_service.pb.h"
#include "gpukeeper/v1/lease_service.pb.h"
#include "gpukeeper/v1/pool_service.pb.h"
#include "gpukeeper/v1/process_service.pb.h"

// For the library alone: the shape of these tables may change.
//
// Every RPC but the streams, as X(service, method, response, repeat). Its request is
// v1::<method>Request.
//
// `repeat` says whether the library may send it again when the first try may have arrived: Safe,
// Unsafe, or IfNamed for a create that is safe only with the caller's own id.
// clang-format off
#define GPUKEEPER_INTERNAL_METHODS(X)                                                      \
  X(DeviceService,  GetNode,            Node,                       Safe)         \
  X(DeviceService,  ListDevices,        ListDevicesResponse,        Safe)         \
  X(DeviceService,  GetDevice,          Device,                     Safe)         \
  X(DeviceService,  GetMemoryInfo,      MemoryInfo,                 Safe)         \
  X(DeviceService,  ListEvents,         ListEventsResponse,         Safe)         \
  X(DeviceService,  ProbeDevice,        ProbeDeviceResponse,        Unsafe)       \
  X(DeviceService,  CordonDevice,       CordonDeviceResponse,       Safe)         \
  X(DeviceService,  UncordonDevice,     UncordonDeviceResponse,     Safe)         \
  X(DeviceService,  ClearDeviceFaults,  ClearDeviceFaultsResponse,  Unsafe)       \
  X(DeviceService,  DetachDriver,       DetachDriverResponse,       Safe)         \
  X(DeviceService,  AttachDriver,       AttachDriverResponse,       Safe)         \
  X(ContextService, CreateContext,      Context,                    IfNamed)      \
  X(ContextService, GetContext,         Context,                    Safe)         \
  X(ContextService, ListContexts,       ListContextsResponse,       Safe)         \
  X(ContextService, DeleteContext,      DeleteContextResponse,      Unsafe)       \
  X(ContextService, SynchronizeContext, SynchronizeContextResponse, Safe)         \
  X(ContextService, ResetContext,       ResetContextResponse,       Unsafe)       \
  X(ContextService, GetLimits,          Limits,                     Safe)         \
  X(ContextService, UpdateLimits,       Limits,                     Safe)         \
  X(PoolService,    CreatePool,         Pool,                       IfNamed)      \
  X(PoolService,    GetPool,            Pool,                       Safe)         \
  X(PoolService,    ListPools,          ListPoolsResponse,          Safe)         \
  X(PoolService,    UpdatePool,         Pool,                       Safe)         \
  X(PoolService,    TrimPool,           TrimPoolResponse,           Unsafe)       \
  X(PoolService,    DeletePool,         DeletePoolResponse,         Unsafe)       \
  X(PoolService,    SetCurrentPool,     SetCurrentPoolResponse,     Safe)         \
  X(PoolService,    ResetPoolPeaks,     ResetPoolPeaksResponse,     Unsafe)       \
  X(BufferService,  CreateBuffer,       Buffer,                     IfNamed)      \
  X(BufferService,  GetBuffer,          Buffer,                     Safe)         \
  X(BufferService,  ListBuffers,        ListBuffersResponse,        Safe)         \
  X(BufferService,  ReadBuffer,         ReadBufferResponse,         Safe)         \
  X(BufferService,  WriteBuffer,        WriteBufferResponse,        Safe)         \
  X(BufferService,  AdviseBuffer,       AdviseBufferResponse,       Safe)         \
  X(BufferService,  PrefetchBuffer,     PrefetchBufferResponse,     Unsafe)       \
  X(BufferService,  DeleteBuffer,       DeleteBufferResponse,       Unsafe)       \
  X(ProcessService, ListProcesses,      ListProcessesResponse,      Safe)         \
  X(ProcessService, GetProcess,         Process,                    Safe)         \
  X(ProcessService, ReclaimMemory,      ReclaimMemoryResponse,      Unsafe)       \
  X(ProcessService, SuspendProcess,     SuspendProcessResponse,     Safe)         \
  X(ProcessService, ResumeProcess,      ResumeProcessResponse,      Safe)         \
  X(ProcessService, BlockSuspensions,   BlockSuspensionsResponse,   Safe)         \
  X(ProcessService, CancelWait,         CancelWaitResponse,         Unsafe)       \
  X(LeaseService,   CreateLease,        Lease,                      IfNamed)      \
  X(LeaseService,   BatchCreateLeases,  BatchCreateLeasesResponse,  IfNamed)      \
  X(LeaseService,   GetLease,           Lease,                      Safe)         \
  X(LeaseService,   ListLeases,         ListLeasesResponse,         Safe)         \
  X(LeaseService,   GetUsage,           GetUsageResponse,           Safe)         \
  X(LeaseService,   UpdateLease,        Lease,                      Safe)         \
  X(LeaseService,   RenewLease,         RenewLeaseResponse,         Safe)         \
  X(LeaseService,   ClaimLease,         ClaimLeaseResponse,         Safe)         \
  X(LeaseService,   DeleteLease,        DeleteLeaseResponse,        Unsafe)

// The streams, as X(service, method). Each sends v1::<method>Response.
#define GPUKEEPER_INTERNAL_STREAMS(X)     \
  X(DeviceService, WatchDevices) \
  X(DeviceService, WatchEvents)  \
  X(LeaseService,  WatchLeases)
// clang-format on

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_METHODS_H_
