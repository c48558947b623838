"""The kubelet's side of its plugin APIs, in messages that are read out of the real kubelet."""

import functools
import re
import zlib

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from support.tools import tool


def descriptors_in(program):
    """A Go program has its protos' descriptors as they are, or from an older generator gzipped."""
    yield re.search(rb"\n.staging/[\w/.]+\x12\x12pluginregistration.*?b\x06proto3", program, re.S)[
        0
    ]
    for start in re.finditer(rb"\x1f\x8b\x08\0\0\0\0\0\x02\xff", program):
        raw = zlib.decompressobj(wbits=31).decompress(
            program[start.start() : start.start() + 100_000]
        )
        if b"\x12\x1ek8s.io.kubelet.pkg.apis.dra.v1" in raw:
            yield raw


@functools.cache
def methods():
    """By name."""
    pool, found = descriptor_pool.DescriptorPool(), {}
    for raw in descriptors_in(tool("cluster", "kubelet").read_bytes()):
        file = descriptor_pb2.FileDescriptorProto.FromString(raw)
        # They hold only the generator's options.
        file.ClearField("dependency")
        pool.Add(file)
        for service in pool.FindFileByName(file.name).services_by_name.values():
            found |= service.methods_by_name
    return found


def call(socket, name, timeout=60, **fields):
    method = methods()[name]
    request, response = map(
        message_factory.GetMessageClass, (method.input_type, method.output_type)
    )
    with grpc.insecure_channel(f"unix://{socket}", [("grpc.enable_http_proxy", 0)]) as channel:
        path = f"/{method.containing_service.full_name}/{name}"
        stub = channel.unary_unary(path, request.SerializeToString, response.FromString)
        return stub(request(**fields), timeout=timeout)


class Plugin:
    """Registers the one plugin that has a socket in the kubelet's folder."""

    def __init__(self, kubelet_dir):
        (self.socket,) = (kubelet_dir / "plugins_registry").iterdir()
        self.info = call(self.socket, "GetInfo")
        service = methods()["NodePrepareResources"].containing_service.full_name
        assert self.info.type == "DRAPlugin"
        assert [service.endswith(f".{each}") for each in self.info.supported_versions] == [True]
        call(self.socket, "NotifyRegistrationStatus", plugin_registered=True)

    def _call(self, name, claims, timeout):
        named = [{key: c["metadata"][key] for key in ("namespace", "name", "uid")} for c in claims]
        answers = call(self.info.endpoint, name, timeout, claims=named).claims
        assert set(answers) == {each["uid"] for each in named}
        return [answers[each["uid"]] for each in named]

    def prepare(self, *claims, timeout=45):
        """Each claim's answer."""
        return self._call("NodePrepareResources", claims, timeout)

    def unprepare(self, *claims):
        """Each claim's error."""
        return [answer.error for answer in self._call("NodeUnprepareResources", claims, 45)]
