"""Calls and streams to one daemon, with retries and reconnection.

All logic of this package is written once, as coroutines over a Connection. That of the blocking
client blocks in place of suspending, so its coroutines run to their end without an event loop.
"""

import abc
import contextlib
import logging
import math
import os
import random
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import grpc
from google.protobuf.message import Message

from gpukeeper._address import SOCKET_SCHEME, canonical_address, default_address, read_variable
from gpukeeper._values import Duration, parse_duration
from gpukeeper.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
    from_rpc_error,
)

Response = TypeVar("Response", bound=Message)
PathText = str | os.PathLike[str]

logger = logging.getLogger("gpukeeper")

HEARTBEAT_SECONDS = 1
_MAX_ATTEMPTS = 5
_TLS_FILES = ("ca.crt", "tls.key", "tls.crt")
_CHANNEL_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.max_receive_message_length": -1,
    "grpc.use_local_subchannel_pool": 1,
    # The name in every daemon's certificate.
    "grpc.ssl_target_name_override": "gpukeeper",
}


def _pause_after(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 5), 2) * random.uniform(0.5, 1)


def _read_tls_files(folder: Path) -> list[bytes]:
    try:
        files = [(folder / name).read_bytes() for name in _TLS_FILES]
    except OSError as error:
        raise InvalidArgument(f"{error}. A TLS folder holds {', '.join(_TLS_FILES)}.") from None
    if not all(b"-----BEGIN " in text for text in files):
        raise InvalidArgument(f"The files in {folder} must be PEM text.")
    return files


class Connection(abc.ABC):
    # gRPC hangs in a child that was forked while a channel was open.
    _open: ClassVar["weakref.WeakSet[Connection]"] = weakref.WeakSet()
    _is_forked: ClassVar[bool] = False

    @staticmethod
    def note_fork() -> None:
        Connection._is_forked |= len(Connection._open) > 0

    def __init__(
        self, address: PathText | None, tls_dir: PathText | None, timeout: Duration
    ) -> None:
        self.address = canonical_address(default_address() if address is None else address)
        self.timeout = parse_duration(timeout)
        if tls_dir is None and not self.address.startswith(SOCKET_SCHEME):
            tls_dir = read_variable("GPUKEEPER_TLS_DIR") or None
        self._tls_dir = None if tls_dir is None else Path(tls_dir).absolute()
        self._tls_files = _read_tls_files(self._tls_dir) if self._tls_dir else []
        self._channel: Any = None
        self._is_closed = False

    @property
    @abc.abstractmethod
    def _channels(self) -> Any:
        """The module that makes its channels."""

    @abc.abstractmethod
    async def _result_of(self, call: Any) -> Any:
        """From what a unary stub has returned."""

    @abc.abstractmethod
    async def _read(self, stream: Any, seconds: float) -> Any:
        """The next message. None if the stream has ended, or has been silent for that long."""

    @abc.abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abc.abstractmethod
    def repeat(self, seconds: float, step: Callable[[], Awaitable[bool]]) -> Callable[[], object]:
        """Runs `step` in the background while it returns True. Returns what stops it."""

    @property
    def channel(self) -> Any:
        """It is a new one once the certificates have changed."""
        if self._is_closed:
            raise FailedPrecondition("The client is closed.", "CLOSED")
        if Connection._is_forked:
            raise FailedPrecondition(
                "This process was forked while a client was open, and gRPC cannot work in it. "
                "Close the client before the fork, or spawn the process.",
                "FORKED",
            )
        # They may be half written just now.
        with contextlib.suppress(InvalidArgument):
            if self._tls_dir and (files := _read_tls_files(self._tls_dir)) != self._tls_files:
                self._tls_files, self._channel = files, None
        channel = self._channel
        if channel is None:
            options = list(_CHANNEL_OPTIONS.items())
            if self._tls_files:
                credentials = grpc.ssl_channel_credentials(*self._tls_files)
                channel = self._channels.secure_channel(self.address, credentials, options)
            else:
                channel = self._channels.insecure_channel(self.address, options)
            self._channel = channel
            self._open.add(self)
        return channel

    async def close(self) -> None:
        channel, self._channel, self._is_closed = self._channel, None, True
        if channel is not None and not Connection._is_forked:
            self._open.discard(self)
            await self._result_of(channel.close())

    def _explain(self, failure: grpc.RpcError) -> Error:
        error = from_rpc_error(failure)
        if error.reason != Unavailable.default_reason:
            return error
        tls = (
            ""
            if self.address.startswith(SOCKET_SCHEME)
            else " Both sides or neither must use TLS, and trust each other."
        )
        return Unavailable(
            f"Cannot reach {self.address}. Check that gpukeeperd is running there.{tls} gRPC "
            f"says: {error}"
        )

    async def call(
        self,
        method: str,
        request: Message,
        response: type[Response],
        *,
        is_repeatable: bool = True,
        timeout: float | None = None,
    ) -> Response:
        """`method` is as "LeaseService/GetLease". The timeout includes the retries."""
        deadline = time.monotonic() + (self.timeout if timeout is None else timeout)
        # A call that is BUSY has not begun.
        passing = ("BUSY", "CANNOT_CONNECT", "SHUTTING_DOWN") if is_repeatable else ("BUSY",)
        failures = 0
        while True:
            stub = self.channel.unary_unary(
                f"/gpukeeper.v1.{method}", type(request).SerializeToString, response.FromString
            )
            try:
                answer: Response = await self._result_of(
                    stub(request, timeout=deadline - time.monotonic())
                )
                return answer
            except grpc.RpcError as failure:
                error = self._explain(failure)
            pause = _pause_after(failures)
            failures += 1
            if (
                error.reason not in passing
                or failures == _MAX_ATTEMPTS
                or time.monotonic() + pause > deadline
            ):
                raise error
            await self.sleep(pause)

    async def watch(
        self, method: str, request: Message, response: type[Response], deadline: float = math.inf
    ) -> AsyncGenerator[Response, None]:
        """Reconnects until `deadline`, with `request` as it is then. It must ask for heartbeats."""
        failures = 0
        while True:
            stream = self.channel.unary_stream(
                f"/gpukeeper.v1.{method}", type(request).SerializeToString, response.FromString
            )(request)
            error: Error = Unavailable(f"{self.address} has fallen silent.", "CONNECTION_LOST")
            try:
                while (message := await self._read(stream, 5 * HEARTBEAT_SECONDS)) is not None:
                    failures = 0
                    yield message
            except grpc.RpcError as failure:
                error = self._explain(failure)
            finally:
                stream.cancel()
            if (
                not isinstance(error, Unavailable | DeadlineExceeded)
                or time.monotonic() >= deadline
            ):
                raise error
            if failures == 0 and not self._is_closed:
                logger.warning("%s is interrupted, and will go on. %s", method, error)
            await self.sleep(_pause_after(failures))
            failures += 1


os.register_at_fork(after_in_child=Connection.note_fork)
