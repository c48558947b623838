"""`gpukeeper run --memory`, for the process that calls it."""

import dataclasses
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from gpukeeper import _lease
from gpukeeper._address import SOCKET_SCHEME, read_variable
from gpukeeper._blocking import BlockingConnection, run
from gpukeeper._calls import Calls, new_batch_id
from gpukeeper._connection import Connection, PathText
from gpukeeper._driver import has_cuda_started, visible_devices
from gpukeeper._lease import Lease
from gpukeeper._values import Duration, Size, parse_duration, parse_limit, parse_list, parse_size
from gpukeeper.errors import (
    CudaAlreadyStarted,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Unavailable,
)
from gpukeeper.v1 import lease_service_pb2 as pb

_AGENT_FILE = "libgpukeeper_agent.so"
_PERMISSIONS = ("reclaim", "suspend", "synchronize", "limits")
# How long the memory of a process that ends at once stays reserved.
_TTL_SECONDS = 5


@dataclasses.dataclass
class _Reservation:
    terms: tuple[object, ...]
    lease: Lease
    address: str
    pid: int
    visible_before: str | None
    stop_renewing: Callable[[], object]


_current: _Reservation | None = None


def _find_agent() -> str:
    if chosen := read_variable("CUDA_INJECTION64_PATH"):
        if chosen.endswith(_AGENT_FILE) and os.path.exists(chosen):
            return chosen
        raise FailedPrecondition(
            f"CUDA_INJECTION64_PATH is {chosen!r}, which is not gpukeeper's agent, and CUDA loads "
            "only one library. Unset it.",
            "NO_AGENT",
        )
    folders = [Path("/opt/gpukeeper/lib"), Path("/opt/gpukeeper/agent")]
    if command := shutil.which("gpukeeper"):
        folders.insert(0, Path(command).resolve().parents[1] / "lib")
    for folder in folders:
        if (folder / _AGENT_FILE).exists():
            return str(folder / _AGENT_FILE)
    raise FailedPrecondition(
        f"Cannot find {_AGENT_FILE}. Put gpukeeper's bin folder on PATH, or the file's path in "
        "CUDA_INJECTION64_PATH.",
        "NO_AGENT",
    )


def _parse_allow(allow: Iterable[str] | str) -> list[str]:
    words = sorted({word.lower() for word in parse_list(allow)})
    if words != ["none"] and (unknown := [word for word in words if word not in _PERMISSIONS]):
        raise InvalidArgument(
            f"{unknown[0]!r} cannot be allowed. Give any of {', '.join(_PERMISSIONS)}, or none "
            "alone."
        )
    return words or ["none"]


def _name_self_if_known(connection: Connection, request: pb.BatchCreateLeasesRequest) -> None:
    """In a container, the daemon cannot tell this process by its pid, but only by the token."""
    start = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    request.lease.holder.process = f"processes/{os.getpid()}-{start}"
    try:
        run(
            _lease.create(
                connection,
                pb.BatchCreateLeasesRequest(lease=request.lease, count=1, validate_only=True),
            )
        )
    except Error as error:
        if isinstance(error, NotFound) or error.reason == "UNTRUSTED_PID":
            request.lease.ClearField("holder")


def _say(text: str) -> None:
    print(f"gpukeeper: {text}", file=sys.stderr, flush=True)


def _acquire(
    connection: Connection,
    request: pb.BatchCreateLeasesRequest,
    allowed: list[str] | None,
    visible: str | None,
    wait_seconds: float,
) -> Lease:
    calls, deadline = Calls(connection), time.monotonic() + wait_seconds
    has_said = False
    while True:
        try:
            request.devices.extend(visible_devices(run(calls.devices()), visible))
            break
        except Unavailable as error:
            if time.monotonic() >= deadline:
                raise
            if not has_said:
                _say(f"Waiting. {error}")
            has_said = True
            time.sleep(0.5)
    request.holder_allows_suspend = "suspend" in (allowed or run(calls.node()).default_allow)
    _name_self_if_known(connection, request)
    return run(
        _lease.acquire(
            connection,
            request,
            max(deadline - time.monotonic(), 0),
            lambda place: _say(f"Waiting, number {place.position} in the queue. {place.reason}"),
        )
    )


def _is_alive(reservation: _Reservation) -> bool:
    calls = Calls(BlockingConnection(reservation.address, None, 30))
    try:
        return set(reservation.lease.names) <= {
            one.name for one in run(calls.leases()) if one.state != pb.Lease.FAILED
        }
    finally:
        run(calls.close())


def reserve(
    memory: Size,
    *,
    gpus: int = 1,
    limit: Size | None = None,
    wait: Duration = 0,
    allow: Iterable[str] | str | None = None,
    priority: int = 0,
    may_reclaim: bool = False,
    spread: bool = True,
    address: PathText | None = None,
) -> Lease:
    """Leases GPU memory for this process and its children, for as long as they live.

    Call it before anything uses CUDA, or it raises CudaAlreadyStarted. CUDA then sees only the
    leased GPUs, each with a size of `limit`, which is `memory` by default. With `wait`, it waits
    in the queue for that long. Without room it raises OutOfMemory. `allow` is what the job
    consents to, such as ["reclaim", "suspend"].

    A repeat with the same terms returns the same lease, so a notebook's cell can run again.
    """
    global _current
    wait_seconds = parse_duration(wait)
    allow = os.environ.get("GPUKEEPER_ALLOW") if allow is None else allow
    allowed = None if allow is None else _parse_allow(allow)
    wanted = pb.Lease(
        size_bytes=parse_size(memory),
        limit_bytes=parse_limit(limit),
        priority=priority,
        ttl={"seconds": _TTL_SECONDS},
    )
    terms = (wanted, gpus, allowed)
    # A forked child that reserves gets a lease of its own.
    earlier = _current if _current and _current.pid == os.getpid() else None
    if earlier and earlier.terms == terms and _is_alive(earlier):
        return earlier.lease
    if has_cuda_started():
        raise CudaAlreadyStarted(
            "CUDA has already started in this process, and takes a lease only as it starts. Call "
            "reserve() before anything uses CUDA, "
            "as torch.cuda.is_available() does. In a notebook, restart the kernel."
            + (" Client().resize() changes the lease that it has." if earlier else "")
        )
    agent = _find_agent()
    connection = BlockingConnection(address, None, 30)
    if not connection.address.startswith(SOCKET_SCHEME):
        raise Unavailable(
            "No socket of this node's daemon is in reach. Start gpukeeperd, or give the path of "
            "its user.sock as the address."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    stem = re.sub(r"[^A-Za-z0-9_]", "", Path(sys.argv[0]).stem).strip("_")[:24]
    request = pb.BatchCreateLeasesRequest(
        batch_id=new_batch_id(stem if len(stem) > 1 and stem != "pid" else "python"),
        lease=wanted,
        count=gpus,
        spread=spread,
        may_reclaim=may_reclaim,
    )
    try:
        if earlier:
            visible = earlier.visible_before
            earlier.stop_renewing()
            run(_lease.delete(connection, earlier.lease.names))
        lease = _acquire(connection, request, allowed, visible, wait_seconds)
    except BaseException:
        run(connection.close())
        raise
    if request.lease.HasField("holder"):
        # The daemon keeps the lease while this process lives, so none of gRPC's work meets a fork.
        run(connection.close())
        _current = _Reservation(
            terms, lease, connection.address, os.getpid(), visible, lambda: None
        )
    else:
        _current = _Reservation(
            terms,
            lease,
            connection.address,
            os.getpid(),
            visible,
            _lease.start_renewing(connection, lease),
        )
    agent_socket = Path(connection.address.removeprefix(SOCKET_SCHEME)).parent / "agent/agent.sock"
    os.environ.update(
        lease.variables, CUDA_INJECTION64_PATH=agent, GPUKEEPER_AGENT_SOCKET=str(agent_socket)
    )
    if allowed:
        os.environ["GPUKEEPER_ALLOW"] = ",".join(allowed)
    return lease
