"""What the blocking and the asyncio fleet share."""

import dataclasses
import socket
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from gpukeeper._address import SOCKET_SCHEME, canonical_address
from gpukeeper._connection import Connection
from gpukeeper._values import Size, parse_list, parse_size
from gpukeeper.errors import Error, InvalidArgument
from gpukeeper.v1 import device_pb2
from gpukeeper.v1 import device_service_pb2 as pb

AnyClient = TypeVar("AnyClient")

NODES_AT_ONCE = 32
_READ_SECONDS = 3


@dataclasses.dataclass(frozen=True)
class FleetNode(Generic[AnyClient]):
    """A node as it has just answered. One that has not has an `error`, and no devices."""

    name: str
    address: str
    client: AnyClient
    devices: list[device_pb2.Device] = dataclasses.field(default_factory=list, repr=False)
    error: Error | None = None

    def fits(self, memory: Size, gpus: int = 1) -> bool:
        """Whether that many of its GPUs have that much available. Only a lease makes sure."""
        size = parse_size(memory)
        usable = (
            device
            for device in self.devices
            if device.health.schedulable and (gpus == 1 or not device.HasField("mig_instance"))
        )
        return sum(device.memory.available_bytes >= size for device in usable) >= gpus


async def read_node(connection: Connection, client: AnyClient) -> FleetNode[AnyClient]:
    try:
        node = await connection.call(
            "DeviceService/GetNode",
            pb.GetNodeRequest(),
            pb.Node,
            is_repeatable=False,
            timeout=_READ_SECONDS,
        )
        listed = await connection.call(
            "DeviceService/ListDevices",
            pb.ListDevicesRequest(),
            pb.ListDevicesResponse,
            timeout=_READ_SECONDS,
        )
    except Error as error:
        return FleetNode(connection.address, connection.address, client, error=error)
    return FleetNode(
        node.kubernetes_name or node.hostname, connection.address, client, list(listed.devices)
    )


def _look_up(address: str) -> list[str]:
    """A name that cannot be looked up stays, so that it shows as a node with an error."""
    if address.startswith(SOCKET_SCHEME):
        return [address]
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return [address]
    # A node with both kinds of address counts once.
    ipv4 = [f"{entry[4][0]}:{port}" for entry in found if entry[0] == socket.AF_INET]
    return sorted(ipv4 or (f"[{entry[4][0]}]:{port}" for entry in found))


class Members(Generic[AnyClient]):
    """A client for each address that a fleet's names stand for."""

    def __init__(self, addresses: Iterable[str] | str, connect: Callable[[str], AnyClient]) -> None:
        self._addresses = [canonical_address(address) for address in parse_list(addresses)]
        if not self._addresses:
            raise InvalidArgument("A fleet needs an address.")
        self._connect = connect
        self.clients: dict[str, AnyClient] = {}

    def refresh(self) -> list[AnyClient]:
        """The client of a node that has gone is not closed, since a lease may still use it."""
        found = [each for address in self._addresses for each in _look_up(address)]
        self.clients = {each: self.clients.get(each) or self._connect(each) for each in found}
        return list(self.clients.values())
