"""The blocking client and fleet."""

import contextlib
import functools
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

import grpc

from gpukeeper._calls import Calls
from gpukeeper._connection import Connection, PathText
from gpukeeper._fleet import NODES_AT_ONCE, FleetNode, Members, read_node
from gpukeeper._values import Duration

P = ParamSpec("P")
T = TypeVar("T")


def run(work: Awaitable[T]) -> T:
    """For a coroutine over a BlockingConnection, which never suspends."""
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call has suspended")


class BlockingConnection(Connection):
    @property
    def _channels(self) -> Any:
        return grpc

    async def _result_of(self, call: Any) -> Any:
        return call

    async def _read(self, stream: Any, seconds: float) -> Any:
        timer = threading.Timer(seconds, stream.cancel)
        timer.daemon = True
        timer.start()
        try:
            return next(stream, None)
        finally:
            timer.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def repeat(self, seconds: float, step: Callable[[], Awaitable[bool]]) -> Callable[[], object]:
        stopped = threading.Event()

        def loop() -> None:
            while not stopped.wait(seconds) and run(step()):
                pass

        threading.Thread(target=loop, name="gpukeeper-renewer", daemon=True).start()
        return stopped.set


def _call(
    method: Callable[Concatenate[Calls, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def blocking(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(client._calls, *args, **kwargs))

    return blocking


def _watch(
    method: Callable[Concatenate[Calls, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @functools.wraps(method)
    def blocking(
        client: "Client", /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        items = method(client._calls, *args, **kwargs)
        try:
            while True:
                yield run(anext(items))
        finally:
            run(items.aclose())

    return blocking


def _block(
    method: Callable[Concatenate[Calls, P], contextlib.AbstractAsyncContextManager[T]],
) -> Callable[Concatenate["Client", P], contextlib.AbstractContextManager[T]]:
    @functools.wraps(method)
    def blocking(
        client: "Client", /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        manager = method(client._calls, *args, **kwargs)
        value = run(manager.__aenter__())
        try:
            yield value
        finally:
            run(manager.__aexit__(None, None, None))

    return contextlib.contextmanager(blocking)


class Client:
    """One daemon. It connects at its first call, reconnects by itself, and is thread-safe.

    `address` is a socket's path or HOST:PORT. Without it, the daemon is found as the command line
    finds it. `tls_dir` holds tls.crt, tls.key and ca.crt. For a port it is by default
    $GPUKEEPER_TLS_DIR. `timeout` is for each call, its retries included.
    """

    def __init__(
        self,
        address: PathText | None = None,
        *,
        tls_dir: PathText | None = None,
        timeout: Duration = 30,
    ) -> None:
        self._connection = BlockingConnection(address, tls_dir, timeout)
        self._calls = Calls(self._connection)

    @property
    def channel(self) -> grpc.Channel:
        """For the stubs in `gpukeeper.v1`."""
        return self._connection.channel

    node = _call(Calls.node)
    devices = _call(Calls.devices)
    processes = _call(Calls.processes)
    leases = _call(Calls.leases)
    queue = _call(Calls.queue)
    watch_devices = _watch(Calls.watch_devices)
    watch_events = _watch(Calls.watch_events)
    lease = _block(Calls.lease)
    resize = _call(Calls.resize)
    reclaim = _call(Calls.reclaim)
    suspend = _call(Calls.suspend)
    resume = _call(Calls.resume)
    close = _call(Calls.close)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Fleet:
    """Many daemons. A host name stands for all of its addresses, as a headless Service's does."""

    def __init__(
        self,
        addresses: Iterable[str] | str,
        *,
        tls_dir: PathText | None = None,
        timeout: Duration = 30,
    ) -> None:
        self._members = Members(
            addresses, lambda address: Client(address, tls_dir=tls_dir, timeout=timeout)
        )

    def nodes(self) -> list[FleetNode[Client]]:
        """Looks the names up, and asks every node for its devices."""
        with ThreadPoolExecutor(NODES_AT_ONCE) as threads:
            return list(
                threads.map(
                    lambda client: run(read_node(client._connection, client)),
                    self._members.refresh(),
                )
            )

    def close(self) -> None:
        for client in self._members.clients.values():
            client.close()

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
