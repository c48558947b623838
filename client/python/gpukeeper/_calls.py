"""The methods of both clients."""

import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any

from gpukeeper import _lease
from gpukeeper._connection import HEARTBEAT_SECONDS, Connection
from gpukeeper._lease import Lease
from gpukeeper._values import (
    Duration,
    Gpu,
    Size,
    parse_count,
    parse_duration,
    parse_limit,
    parse_list,
    parse_size,
    resource_name,
    to_timedelta,
)
from gpukeeper.errors import InvalidArgument
from gpukeeper.v1 import device_pb2, event_pb2
from gpukeeper.v1 import device_service_pb2 as device_pb
from gpukeeper.v1 import lease_service_pb2 as lease_pb
from gpukeeper.v1 import process_service_pb2 as process_pb

Process = int | str
"""A pid on the host, or a resource name."""

_HEARTBEAT = {"seconds": HEARTBEAT_SECONDS}
# Moving a large job's memory outlasts the usual timeout, and the daemon ends a call after this.
_MOVING_SECONDS = 60


def new_batch_id(stem: str) -> str:
    return f"{stem}-{secrets.token_hex(4)}"


class Calls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def channel(self) -> Any:
        """The gRPC channel, for the stubs in `gpukeeper.v1`."""
        return self._connection.channel

    async def close(self) -> None:
        """Ends its watches, and leaves its leases to expire."""
        await self._connection.close()

    async def node(self) -> device_pb.Node:
        return await self._connection.call(
            "DeviceService/GetNode", device_pb.GetNodeRequest(), device_pb.Node
        )

    async def devices(self) -> list[device_pb2.Device]:
        """The GPUs and MIG instances. A lease could have each one's `memory.available_bytes`."""
        return list(
            (
                await self._connection.call(
                    "DeviceService/ListDevices",
                    device_pb.ListDevicesRequest(),
                    device_pb.ListDevicesResponse,
                )
            ).devices
        )

    async def processes(self, gpu: Gpu = "-") -> list[process_pb.Process]:
        """Those on one GPU, or by default on any."""
        request = process_pb.ListProcessesRequest(device=resource_name("devices", gpu))
        return list(
            (
                await self._connection.call(
                    "ProcessService/ListProcesses", request, process_pb.ListProcessesResponse
                )
            ).processes
        )

    async def leases(self) -> list[lease_pb.Lease]:
        """Everybody's, oldest first, and then the queued ones."""
        return list(
            (
                await self._connection.call(
                    "LeaseService/ListLeases",
                    lease_pb.ListLeasesRequest(),
                    lease_pb.ListLeasesResponse,
                )
            ).leases
        )

    async def queue(self) -> list[lease_pb.Lease]:
        """The leases that wait, in their order. Each has a `queue_place`."""
        return [lease for lease in await self.leases() if lease.state == lease_pb.Lease.QUEUED]

    async def watch_devices(
        self, interval: Duration = 0.1
    ) -> AsyncGenerator[list[device_pb2.Device], None]:
        """All devices at once, and again when they change. It outlasts restarts of the daemon."""
        request = device_pb.WatchDevicesRequest(
            interval=to_timedelta(interval), heartbeat=_HEARTBEAT
        )
        last = None
        async with contextlib.aclosing(
            self._connection.watch(
                "DeviceService/WatchDevices", request, device_pb.WatchDevicesResponse
            )
        ) as updates:
            async for update in updates:
                if last != (last := (update.instance_id, update.sequence)):
                    yield list(update.devices)

    async def watch_events(
        self, *kinds: str, cursor: str = "now"
    ) -> AsyncGenerator[event_pb2.Event, None]:
        """Events of these kinds, such as "LEASE_CHANGED", or of all.

        It begins at the first iteration, or with the cursor "" at the oldest event that is kept.
        After a reconnection it goes on where it was.
        """
        names = [kind.strip().upper().replace("-", "_") for kind in kinds]
        if unknown := set(names) - set(event_pb2.Event.Kind.keys()):
            raise InvalidArgument(
                f"{unknown.pop()} is none of {', '.join(event_pb2.Event.Kind.keys()[1:])}."
            )
        request = device_pb.WatchEventsRequest(cursor=cursor, kinds=names, heartbeat=_HEARTBEAT)
        async with contextlib.aclosing(
            self._connection.watch(
                "DeviceService/WatchEvents", request, device_pb.WatchEventsResponse
            )
        ) as updates:
            async for update in updates:
                request.cursor = update.cursor
                for event in update.events:
                    yield event

    @contextlib.asynccontextmanager
    async def lease(
        self,
        memory: Size,
        *,
        gpus: int = 1,
        among: Iterable[Gpu] | Gpu = (),
        limit: Size | None = None,
        wait: Duration = 0,
        priority: int = 0,
        spread: bool = False,
        may_reclaim: bool = False,
        may_suspend: Iterable[Process] | Process = (),
        holder_allows_suspend: bool = False,
        ttl: Duration = 60,
        name: str = "python",
        on_wait: Callable[[lease_pb.QueuePlace], object] = lambda _: None,
    ) -> AsyncIterator[Lease]:
        """Leases `memory` on each of `gpus` GPUs, renews that, and deletes it when the block ends.

        If a job is still in the lease then, it is left to expire once that has ended.

        `among` are the GPUs to choose from. With `wait`, it takes a place in the queue, and calls
        `on_wait` with each new one. Without room it raises OutOfMemory. The leases' ids begin with
        `name`. The other arguments are the fields of BatchCreateLeasesRequest.
        """
        request = lease_pb.BatchCreateLeasesRequest(
            batch_id=new_batch_id(name),
            lease=lease_pb.Lease(
                size_bytes=parse_size(memory),
                limit_bytes=parse_limit(limit),
                ttl=to_timedelta(ttl),
                priority=priority,
            ),
            count=parse_count(gpus),
            devices=[resource_name("devices", gpu) for gpu in parse_list(among)],
            spread=spread,
            may_reclaim=may_reclaim,
            may_suspend=[await self._exact_name(process) for process in parse_list(may_suspend)],
            holder_allows_suspend=holder_allows_suspend,
        )
        granted = await _lease.acquire(self._connection, request, parse_duration(wait), on_wait)
        async with _lease.keep(self._connection, granted):
            yield granted

    async def resize(
        self, lease: Lease | str, memory: Size | None = None, *, limit: Size | None = None
    ) -> list[lease_pb.Lease]:
        """Changes a lease, also under a running job. A limit that equals the size follows it."""
        size_bytes = None if memory is None else parse_size(memory)
        names = lease.names if isinstance(lease, Lease) else [resource_name("leases", lease)]
        resized = [
            await self._connection.call(
                "LeaseService/UpdateLease",
                lease_pb.UpdateLeaseRequest(
                    name=name, size_bytes=size_bytes, limit_bytes=parse_limit(limit)
                ),
                lease_pb.Lease,
            )
            for name in names
        ]
        if isinstance(lease, Lease):
            for resource, now in zip(lease.resources, resized, strict=True):
                resource.size_bytes, resource.limit_bytes = now.size_bytes, now.limit_bytes
        return resized

    async def reclaim(
        self, process: Process | None = None, *, gpu: Gpu | None = None, dry_run: bool = False
    ) -> process_pb.ReclaimMemoryResponse:
        """Takes the caches of one process, or of all on a GPU that allow it."""
        if process is not None and gpu is None:
            name = resource_name("processes", process)
        elif gpu is not None and process is None:
            name = resource_name("devices", gpu)
        else:
            raise InvalidArgument("Give either a process or a gpu.")
        request = process_pb.ReclaimMemoryRequest(name=name, validate_only=dry_run)
        return await self._connection.call(
            "ProcessService/ReclaimMemory",
            request,
            process_pb.ReclaimMemoryResponse,
            is_repeatable=False,
        )

    async def suspend(
        self, process: Process, *, max_duration: Duration | None = None, dry_run: bool = False
    ) -> process_pb.SuspendProcessResponse:
        """Moves a job's memory to the host, until `resume` or for `max_duration`."""
        request = process_pb.SuspendProcessRequest(
            name=await self._exact_name(process),
            max_duration=None if max_duration is None else to_timedelta(max_duration),
            validate_only=dry_run,
        )
        return await self._connection.call(
            "ProcessService/SuspendProcess",
            request,
            process_pb.SuspendProcessResponse,
            timeout=max(self._connection.timeout, _MOVING_SECONDS),
        )

    async def resume(self, process: Process) -> process_pb.Process:
        """Raises OutOfMemory if its memory does not fit."""
        request = process_pb.ResumeProcessRequest(name=resource_name("processes", process))
        return (
            await self._connection.call(
                "ProcessService/ResumeProcess",
                request,
                process_pb.ResumeProcessResponse,
                timeout=max(self._connection.timeout, _MOVING_SECONDS),
            )
        ).process

    async def _exact_name(self, process: Process) -> str:
        request = process_pb.GetProcessRequest(name=resource_name("processes", process))
        return (
            await self._connection.call("ProcessService/GetProcess", request, process_pb.Process)
        ).name
