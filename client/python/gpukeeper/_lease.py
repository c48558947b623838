"""Getting a lease, waiting for it in the queue, and keeping it."""

import contextlib
import dataclasses
import os
import time
from collections.abc import AsyncIterator, Callable

from google.protobuf.duration_pb2 import Duration

from gpukeeper._connection import HEARTBEAT_SECONDS, Connection, logger
from gpukeeper.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    NotFound,
    OutOfMemory,
    Unavailable,
)
from gpukeeper.v1 import lease_service_pb2 as pb

# Making room can take several suspensions, which may outlast a call.
_MAKING_ROOM_SECONDS = 600
_RELEASE_SECONDS = 5


@dataclasses.dataclass
class Lease:
    """Memory that has been granted, on one GPU or on several of one node."""

    resources: list[pb.Lease] = dataclasses.field(repr=False)
    """One for each GPU, as it was at the grant, with its secret token."""
    error: Error | None = None
    """Why it has been lost, if it has, as when somebody else has deleted it."""

    @property
    def names(self) -> list[str]:
        return [resource.name for resource in self.resources]

    @property
    def gpus(self) -> list[str]:
        """Their UUIDs."""
        return [resource.device.removeprefix("devices/") for resource in self.resources]

    @property
    def variables(self) -> dict[str, str]:
        """What a job needs in its environment, beside the agent, to run in this lease."""
        tokens = ",".join(resource.token for resource in self.resources)
        return {"GPUKEEPER_LEASE": tokens, "CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def __repr__(self) -> str:
        gib = self.resources[0].size_bytes / 2**30
        return f"<Lease {', '.join(self.names)}: {gib:.4g} GiB on {', '.join(self.gpus)}>"


async def create(connection: Connection, request: pb.BatchCreateLeasesRequest) -> list[pb.Lease]:
    call = connection.call("LeaseService/BatchCreateLeases", request, pb.BatchCreateLeasesResponse)
    return list((await call).leases)


async def _create_patiently(
    connection: Connection, request: pb.BatchCreateLeasesRequest, deadline: float
) -> list[pb.Lease]:
    """A repeat joins the work of the call before."""
    began = time.monotonic()
    may_suspend = request.may_suspend or request.lease.priority > 0 or request.holder_allows_suspend
    while True:
        try:
            return await create(connection, request)
        except DeadlineExceeded:
            if time.monotonic() >= max(
                deadline, began + (_MAKING_ROOM_SECONDS if may_suspend else 0)
            ):
                raise
        except Unavailable:
            if time.monotonic() >= deadline:
                raise
            await connection.sleep(0.5)


async def delete(connection: Connection, names: list[str]) -> None:
    """One that cannot be deleted is left to expire."""
    for name in names:
        try:
            await connection.call(
                "LeaseService/DeleteLease",
                pb.DeleteLeaseRequest(name=name),
                pb.DeleteLeaseResponse,
                timeout=_RELEASE_SECONDS,
            )
        except NotFound:
            pass
        except Error as error:
            logger.warning("%s is left to expire. %s", name, error)


def start_renewing(connection: Connection, lease: Lease) -> Callable[[], object]:
    """Returns what stops it."""
    period = lease.resources[0].ttl.ToTimedelta().total_seconds() / 4
    names = lease.names

    async def renew() -> bool:
        for name in list(names):
            try:
                await connection.call(
                    "LeaseService/RenewLease",
                    pb.RenewLeaseRequest(name=name),
                    pb.RenewLeaseResponse,
                    timeout=period,
                )
            except (NotFound, FailedPrecondition) as error:
                lease.error = error
                names.remove(name)
            except Error as error:
                logger.info("Could not renew %s. %s", name, error)
        return bool(names)

    return connection.repeat(period, renew)


async def _explain_wait(
    connection: Connection, request: pb.BatchCreateLeasesRequest, place: pb.QueuePlace
) -> OutOfMemory:
    error = OutOfMemory(f"Gave up waiting, as number {place.position} in the queue. {place.reason}")
    trial = pb.BatchCreateLeasesRequest(
        lease=request.lease, count=request.count, devices=request.devices, validate_only=True
    )
    try:
        await create(connection, trial)
    except OutOfMemory as refusal:
        error.available_bytes, error.shortfall_bytes = (
            refusal.available_bytes,
            refusal.shortfall_bytes,
        )
    except Error as other:
        logger.info("The shortfall is unknown. %s", other)
    return error


async def _await_grant(
    connection: Connection,
    lease: Lease,
    deadline: float,
    on_wait: Callable[[pb.QueuePlace], object],
) -> pb.QueuePlace | None:
    """Brings `lease` up to date. Returns its place if it is still queued at the deadline."""
    request = pb.WatchLeasesRequest(
        names=lease.names, heartbeat=Duration(nanos=HEARTBEAT_SECONDS * 250_000_000)
    )
    position = 0
    async with contextlib.aclosing(
        connection.watch("LeaseService/WatchLeases", request, pb.WatchLeasesResponse, deadline)
    ) as updates:
        while True:
            current = {one.name: one for one in (await anext(updates)).leases}
            if len(current) < len(lease.resources):
                raise NotFound("The request has left the queue: it was deleted, or has expired.")
            if failed := [one for one in current.values() if one.state == pb.Lease.FAILED]:
                raise FailedPrecondition(failed[0].error.message, "LEASE_FAILED")
            if all(one.state in (pb.Lease.HELD, pb.Lease.CLAIMED) for one in current.values()):
                break
            first = current[lease.names[0]]
            if first.state == pb.Lease.QUEUED and time.monotonic() >= deadline:
                return first.queue_place
            if first.state == pb.Lease.QUEUED and first.queue_place.position != position:
                position = first.queue_place.position
                on_wait(first.queue_place)
    for created in lease.resources:
        current[created.name].token = created.token
    lease.resources = [current[name] for name in lease.names]
    return None


async def acquire(
    connection: Connection,
    request: pb.BatchCreateLeasesRequest,
    wait_seconds: float,
    on_wait: Callable[[pb.QueuePlace], object],
) -> Lease:
    """Returns it granted, and not renewed. If this fails or is interrupted, nothing stays."""
    deadline = time.monotonic() + wait_seconds
    request.queue = wait_seconds > 0
    try:
        lease = Lease(await _create_patiently(connection, request, deadline))
    except BaseException as failure:
        # Unless the daemon has answered, it may be at work on the request.
        if isinstance(failure, DeadlineExceeded) or not isinstance(failure, Exception):
            await delete(
                connection, [f"leases/{request.batch_id}-{n}" for n in range(request.count)]
            )
        raise
    if lease.resources[0].state != pb.Lease.QUEUED:
        return lease
    stop_renewing = start_renewing(connection, lease)
    try:
        place = await _await_grant(connection, lease, deadline, on_wait)
    except BaseException:
        await delete(connection, lease.names)
        raise
    finally:
        stop_renewing()
    if place is None:
        return lease
    await delete(connection, lease.names)
    raise await _explain_wait(connection, request, place)


async def _is_in_use(connection: Connection, name: str) -> bool:
    """The daemon takes a moment to notice that a process has ended."""
    deadline = time.monotonic() + 1
    with contextlib.suppress(Error):
        while (
            await connection.call(
                "LeaseService/GetLease",
                pb.GetLeaseRequest(name=name),
                pb.Lease,
                is_repeatable=False,
                timeout=_RELEASE_SECONDS,
            )
        ).processes:
            if time.monotonic() >= deadline:
                return True
            await connection.sleep(0.02)
    return False


@contextlib.asynccontextmanager
async def keep(connection: Connection, lease: Lease) -> AsyncIterator[Lease]:
    """Renews it, and deletes it at the end, unless a job still depends on it."""
    owner = os.getpid()
    stop_renewing = start_renewing(connection, lease)
    try:
        yield lease
    finally:
        # A forked child may leave the block too.
        if os.getpid() == owner:
            stop_renewing()
            await delete(
                connection, [name for name in lease.names if not await _is_in_use(connection, name)]
            )
