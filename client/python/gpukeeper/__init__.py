"""Lease, reclaim and watch GPU memory through gpukeeperd.

`reserve` is for a script or a notebook. `Client` and `Fleet` are for schedulers, and
`gpukeeper.aio` has both for asyncio. The generated messages and stubs are in `gpukeeper.v1`.
"""

from gpukeeper._blocking import Client, Fleet
from gpukeeper._fleet import FleetNode
from gpukeeper._lease import Lease
from gpukeeper._reserve import reserve
from gpukeeper.errors import (
    AlreadyExists,
    CudaAlreadyStarted,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutOfMemory,
    PermissionDenied,
    QuotaExceeded,
    Unavailable,
)

__all__ = [
    "AlreadyExists",
    "Client",
    "CudaAlreadyStarted",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Fleet",
    "FleetNode",
    "InvalidArgument",
    "Lease",
    "NotFound",
    "OutOfMemory",
    "PermissionDenied",
    "QuotaExceeded",
    "Unavailable",
    "reserve",
]
