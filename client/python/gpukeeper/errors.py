"""The exceptions of this package."""

import grpc
from google.rpc import error_details_pb2, status_pb2


class Error(Exception):
    """Its message gives the cause and the cure. `reason` is stable, for programs to match."""

    default_reason = "INTERNAL"

    def __init__(self, message: str, reason: str = "", driver_error: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.default_reason
        self.driver_error = driver_error


class InvalidArgument(Error, ValueError):
    """A name, size or setting is malformed, or out of range."""

    default_reason = "INVALID_ARGUMENT"


class NotFound(Error):
    """There is no such GPU, process or lease."""

    default_reason = "NOT_FOUND"


class AlreadyExists(Error):
    """The id is that of a lease that was made with another request."""

    default_reason = "ALREADY_EXISTS"


class FailedPrecondition(Error):
    """The GPU, process or lease is in no state for this."""


class CudaAlreadyStarted(FailedPrecondition):
    """`reserve` has come too late."""

    default_reason = "CUDA_ALREADY_STARTED"


class OutOfMemory(Error):
    """There is no room. The figures are None where the daemon gives none, as for host memory."""

    default_reason = "OUT_OF_MEMORY"
    available_bytes: int | None = None
    shortfall_bytes: int | None = None


class QuotaExceeded(Error):
    """The owner may have no more memory or leases, or no such priority."""

    default_reason = "QUOTA_EXCEEDED"


class PermissionDenied(Error):
    """The caller's role, or the job's consent, does not cover this."""


class DeadlineExceeded(Error, TimeoutError):
    """The daemon may still do what was asked."""

    default_reason = "DEADLINE_EXCEEDED"


class Unavailable(Error):
    """The daemon, the driver or a job cannot be reached now."""

    default_reason = "CANNOT_CONNECT"


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgument,
    "OUT_OF_RANGE": InvalidArgument,
    "NOT_FOUND": NotFound,
    "ALREADY_EXISTS": AlreadyExists,
    "FAILED_PRECONDITION": FailedPrecondition,
    "RESOURCE_EXHAUSTED": QuotaExceeded,
    "PERMISSION_DENIED": PermissionDenied,
    "UNAUTHENTICATED": PermissionDenied,
    "DEADLINE_EXCEEDED": DeadlineExceeded,
    "UNAVAILABLE": Unavailable,
    # By the daemon as it stops, or by a watch that has heard nothing for too long.
    "CANCELLED": Unavailable,
}


def from_rpc_error(error: grpc.RpcError) -> Error:
    """This package's exception for one that a generated stub has raised."""
    info = error_details_pb2.ErrorInfo()
    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            for detail in status_pb2.Status.FromString(value).details:
                detail.Unpack(info)
    kind = OutOfMemory if info.reason == "OUT_OF_MEMORY" else _BY_CODE.get(error.code().name, Error)
    converted = kind(error.details() or "", info.reason, info.metadata.get("driver_error", ""))
    if isinstance(converted, OutOfMemory) and "shortfall_bytes" in info.metadata:
        converted.available_bytes = int(info.metadata["available_bytes"])
        converted.shortfall_bytes = int(info.metadata["shortfall_bytes"])
    return converted
