"""The client and the fleet for asyncio. Use each within one event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc

from gpukeeper._calls import Calls
from gpukeeper._connection import Connection, PathText
from gpukeeper._fleet import NODES_AT_ONCE, FleetNode, Members, read_node
from gpukeeper._values import Duration

__all__ = ["Client", "Fleet"]


class _AsyncConnection(Connection):
    @property
    def _channels(self) -> Any:
        return grpc.aio

    async def _result_of(self, call: Any) -> Any:
        return await call

    async def _read(self, stream: Any, seconds: float) -> Any:
        reading = asyncio.ensure_future(stream.read())
        try:
            await asyncio.wait([reading], timeout=seconds)
            # Closing the channel cancels the read, but not the caller.
            message = (
                reading.result() if reading.done() and not reading.cancelled() else grpc.aio.EOF
            )
        finally:
            reading.cancel()
        return None if message is grpc.aio.EOF else message

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def repeat(self, seconds: float, step: Callable[[], Awaitable[bool]]) -> Callable[[], object]:
        async def run() -> None:
            await asyncio.sleep(seconds)
            while await step():
                await asyncio.sleep(seconds)

        return asyncio.create_task(run()).cancel


class Client(Calls):
    """As `gpukeeper.Client`, with `await`, `async with` and `async for`."""

    def __init__(
        self,
        address: PathText | None = None,
        *,
        tls_dir: PathText | None = None,
        timeout: Duration = 30,
    ) -> None:
        super().__init__(_AsyncConnection(address, tls_dir, timeout))

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Fleet:
    """As `gpukeeper.Fleet`."""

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

    async def nodes(self) -> list[FleetNode[Client]]:
        """Looks the names up, and asks every node for its devices."""
        turns = asyncio.Semaphore(NODES_AT_ONCE)

        async def read(client: Client) -> FleetNode[Client]:
            async with turns:
                return await read_node(client._connection, client)

        return await asyncio.gather(*map(read, await asyncio.to_thread(self._members.refresh)))

    async def close(self) -> None:
        for client in self._members.clients.values():
            await client.close()

    async def __aenter__(self) -> "Fleet":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
