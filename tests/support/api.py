import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest


class ApiError(Exception):
    def __init__(self, package, error):
        self.code = error.code().name
        self.message = error.details()
        self.reason = self.driver_error = None
        details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin")
        if details:
            (packed,) = package.message("google.rpc.Status").FromString(details).details
            info = package.message("google.rpc.ErrorInfo").FromString(packed.value)
            self.reason = info.reason
            self.driver_error = info.metadata.get("driver_error")
        super().__init__(f"{self.code} {self.reason}: {self.message}")


class Api:
    """Has each RPC as a method, which takes the request's fields."""

    def __init__(self, package, address):
        self.package = package
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])

    def __getattr__(self, name):
        method = self.package.methods[name]
        request = self.package.message(method.input_type.full_name)
        response = self.package.message(method.output_type.full_name)
        stub = self.channel.unary_unary(
            f"/{method.containing_service.full_name}/{name}",
            request.SerializeToString,
            response.FromString,
        )

        def call(timeout=30, **fields):
            try:
                return stub(request(**fields), timeout=timeout)
            except grpc.RpcError as error:
                raise ApiError(self.package, error) from None

        return call

    def health(self, service=""):
        return enum_name(self.Check(service=service), "status")

    def state(self, context):
        return enum_name(self.GetContext(name=context), "state")

    def buffer(self, context, buffer_id, size, kind="PLAIN", **fields):
        """Creates a buffer, and returns its name."""
        buffer = {"size_bytes": size, "kind": kind, **fields}
        return self.CreateBuffer(parent=context, buffer_id=buffer_id, buffer=buffer).name


def enum_name(message, field):
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name


@contextlib.contextmanager
def refused(code, reason=None, *, saying=""):
    """Expects an ApiError. Its reason is the code's name unless given."""
    with pytest.raises(ApiError) as caught:
        yield caught
    assert (caught.value.code, caught.value.reason) == (code, reason or code), caught.value
    assert saying in caught.value.message


def outcome(call, **fields):
    """The response, or the ApiError."""
    try:
        return call(**fields)
    except ApiError as error:
        return error


def at_once(call, requests):
    """The outcome of each request, all sent together."""
    with ThreadPoolExecutor(len(requests)) as threads:
        return list(threads.map(lambda fields: outcome(call, **fields), requests))
