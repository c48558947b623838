"""`gpukeeper run --memory`, for the process that calls it."""

import contextlib
import dataclasses
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from gpukeeper import _lease
from gpukeeper._address import SOCKET_SCHEME, read_variable
from gpukeeper._blocking import BlockingConnection, run
from gpukeeper._calls import Calls, new_batch_id
from gpukeeper._connection import Connection, PathText
from gpukeeper._driver import has_cuda_started, visible_devices
from gpukeeper._lease import Lease
from gpukeeper._values import (
    Duration,
    Size,
    parse_count,
    parse_duration,
    parse_limit,
    parse_list,
    parse_size,
)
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
# The daemon keeps the lease of a process that it knows for as long as that lives.
_KNOWN_TTL_SECONDS = 1
# Any other is renewed by a thread, which needs the GIL.
_RENEWED_TTL_SECONDS = 60
# The pid of the process whose call has set GPUKEEPER_LEASE.
_RESERVED_BY = "GPUKEEPER_RESERVED_BY"


@dataclasses.dataclass
class _Reservation:
    lease: Lease
    size_and_limit: tuple[int, int]
    other_terms: tuple[object, ...]
    visible_before: str | None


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
    request.lease.ttl.seconds = _KNOWN_TTL_SECONDS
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
            request.lease.ttl.seconds = _RENEWED_TTL_SECONDS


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


def _is_in_anothers_lease() -> bool:
    """As under `gpukeeper run --memory` or Slurm, or as a worker of a script that has one."""
    if read_variable(_RESERVED_BY) == str(os.getpid()):
        return False
    return any(
        re.fullmatch("GPUKEEPER_LEASE(_.*)?", name) and value.strip()
        for name, value in os.environ.items()
    )


def _too_late(has_lease: bool) -> CudaAlreadyStarted:
    return CudaAlreadyStarted(
        "CUDA has already started in this process, and takes a lease only as it starts. Call "
        "reserve() before anything uses CUDA, as torch.cuda.is_available() does. In a notebook, "
        "restart the kernel."
        + (" Client().resize() changes the lease that it has." if has_lease else "")
    )


def _is_alive(calls: Calls, lease: Lease) -> bool:
    return set(lease.names) <= {
        one.name for one in run(calls.leases()) if one.state != pb.Lease.FAILED
    }


def _change(
    calls: Calls,
    earlier: _Reservation,
    size_and_limit: tuple[int, int],
    other_terms: tuple[object, ...],
) -> None:
    """If this fails, the earlier lease stays."""
    if (earlier.size_and_limit, earlier.other_terms) == (size_and_limit, other_terms):
        return
    if has_cuda_started():
        raise _too_late(has_lease=True)
    if earlier.other_terms != other_terms:
        raise FailedPrecondition(
            "This process has a lease, of which only the memory and the limit can change. In a "
            "notebook, restart the kernel.",
            "IN_USE",
        )
    run(calls.resize(earlier.lease, size_and_limit[0], limit=size_and_limit[1]))
    earlier.size_and_limit = size_and_limit


def _batch_id() -> str:
    stem = re.sub(r"[^A-Za-z0-9_]", "", Path(sys.argv[0]).stem).strip("_")[:24]
    return new_batch_id(stem if len(stem) > 1 and stem != "pid" else "python")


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
) -> Lease | None:
    """Leases `memory` on each of `gpus` GPUs for this process and its children, while they live.

    Call it before anything uses CUDA, or it raises CudaAlreadyStarted. CUDA then sees only the
    leased GPUs, each with a size of `limit`, which is `memory` by default. With `wait`, it waits
    in the queue for that long. Without room it raises OutOfMemory. `allow` is what the job
    consents to, such as ["reclaim", "suspend"].

    A repeat returns the same lease, so a notebook's cell can run again. A process that was started
    within a lease takes no other, and gets None.
    """
    global _current
    wait_seconds = parse_duration(wait)
    allow = os.environ.get("GPUKEEPER_ALLOW") if allow is None else allow
    allowed = None if allow is None else _parse_allow(allow)
    consent = {"GPUKEEPER_ALLOW": ",".join(allowed)} if allowed else {}
    size_and_limit = (parse_size(memory), parse_limit(limit) or parse_size(memory))
    other_terms = (parse_count(gpus), priority, allowed)
    if _is_in_anothers_lease():
        if not read_variable(_RESERVED_BY):
            _say("This job was started within a lease, so reserve() takes no other.")
        os.environ.update(consent, CUDA_INJECTION64_PATH=_find_agent())
        return None
    agent = _find_agent()
    connection = BlockingConnection(address, None, 30)
    if not connection.address.startswith(SOCKET_SCHEME):
        raise Unavailable(
            "No socket of this node's daemon is in reach. Start gpukeeperd, or give the path of "
            "its user.sock as the address."
        )
    with contextlib.ExitStack() as stack:
        # So that none of gRPC's work meets a fork.
        stack.callback(lambda: run(connection.close()))
        if _current and _is_alive(Calls(connection), _current.lease):
            _change(Calls(connection), _current, size_and_limit, other_terms)
        elif has_cuda_started():
            raise _too_late(has_lease=False)
        else:
            visible = (
                _current.visible_before if _current else os.environ.get("CUDA_VISIBLE_DEVICES")
            )
            wanted = pb.Lease(
                size_bytes=size_and_limit[0], limit_bytes=size_and_limit[1], priority=priority
            )
            request = pb.BatchCreateLeasesRequest(
                batch_id=_batch_id(),
                lease=wanted,
                count=gpus,
                spread=spread,
                may_reclaim=may_reclaim,
            )
            lease = _acquire(connection, request, allowed, visible, wait_seconds)
            _current = _Reservation(lease, size_and_limit, other_terms, visible)
            if not request.lease.HasField("holder"):
                _lease.start_renewing(connection, lease)
                stack.pop_all()
    agent_socket = Path(connection.address.removeprefix(SOCKET_SCHEME)).parent / "agent/agent.sock"
    os.environ.update(_current.lease.variables | consent | {_RESERVED_BY: str(os.getpid())})
    os.environ.update(CUDA_INJECTION64_PATH=agent, GPUKEEPER_AGENT_SOCKET=str(agent_socket))
    return _current.lease
