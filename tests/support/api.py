import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support import wait_until


class ApiError(Exception):
    def __init__(self, package, error):
        self.code = error.code().name
        self.message = error.details()
        self.reason = self.driver_error = None
        self.metadata = {}
        details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin")
        if details:
            (packed,) = package.message("google.rpc.Status").FromString(details).details
            info = package.message("google.rpc.ErrorInfo").FromString(packed.value)
            self.reason = info.reason
            self.metadata = dict(info.metadata)
            self.driver_error = info.metadata.get("driver_error")
        super().__init__(f"{self.code} {self.reason}: {self.message}")


class Stream(contextlib.AbstractContextManager):
    """A streaming call whose first message has come. The call's timeout bounds every wait."""

    def __init__(self, package, call):
        self._package, self._call = package, call
        self.first = self.last = next(call)

    def next(self):
        try:
            self.last = next(self._call)
        except grpc.RpcError as error:
            raise ApiError(self._package, error) from None
        return self.last

    def until(self, condition):
        """The first message from the last one on that meets the condition."""
        while not condition(self.last):
            self.next()
        return self.last

    def __exit__(self, *_):
        self._call.cancel()


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


class Api:
    """Has each RPC as a method, which takes the request's fields."""

    def __init__(self, package, address, options=(), credentials=None):
        self.package = package
        options = [("grpc.enable_http_proxy", 0), *options]
        if credentials:
            options += [("grpc.ssl_target_name_override", "gpukeeper")]
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)

    def __getattr__(self, name):
        method = self.package.methods[name]
        request = self.package.message(method.input_type.full_name)
        response = self.package.message(method.output_type.full_name)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        stub = kind(path_of(method), request.SerializeToString, response.FromString)

        def call(timeout=30, **fields):
            try:
                answer = stub(request(**fields), timeout=timeout)
                return Stream(self.package, answer) if method.server_streaming else answer
            except grpc.RpcError as error:
                raise ApiError(self.package, error) from None

        call.future = lambda **fields: stub.future(request(**fields), timeout=60)
        return call

    def health(self, service=""):
        return enum_name(self.Check(service=service), "status")

    def state(self, context):
        return enum_name(self.GetContext(name=context), "state")

    def events(self, *kinds, **fields):
        """All pages of ListEvents."""
        pages = [self.ListEvents(kinds=kinds, **fields)]
        while pages[-1].has_more:
            pages.append(self.ListEvents(kinds=kinds, **fields | {"cursor": pages[-1].cursor}))
        return [event for page in pages for event in page.events]

    def await_xid_listeners(self):
        wait_until(lambda: all(d.supports.xid_events for d in self.ListDevices().devices))

    def buffer(self, context, buffer_id, size, kind="PLAIN", **fields):
        """Creates a buffer, and returns its name."""
        buffer = {"size_bytes": size, "kind": kind, **fields}
        return self.CreateBuffer(parent=context, buffer_id=buffer_id, buffer=buffer).name

    def lease(self, size, gpu=0, ttl=3600, holder=None, limit=None, priority=0, **fields):
        """Creates a lease. With no `gpu`, the daemon chooses."""
        lease = {
            "size_bytes": size,
            "ttl": {"seconds": ttl},
            "holder": holder,
            "limit_bytes": limit,
            "priority": priority,
        }
        lease["device"] = "" if gpu is None else f"devices/{gpu}"
        return self.CreateLease(lease=lease, **fields)

    def lease_state(self, lease):
        return enum_name(self.GetLease(name=lease.name), "state")

    def queue(self):
        """The ids of the leases that wait, in their order."""
        leases = self.ListLeases().leases
        return [one.name.removeprefix("leases/") for one in leases if one.HasField("queue_place")]

    def waits(self):
        """The kind and the pid of each CUDA call in the queue."""
        return [(enum_name(w, "kind"), pid_in(w.process)) for w in self.ListLeases().waits]

    def is_asleep(self, job):
        shown = self.GetProcess(name=job.name)
        return shown.suspension.asleep and enum_name(shown, "state") == "SUSPENDED"

    def loans(self):
        return [event.message for event in self.events("MEMORY_LENT")]

    def leave_available(self, size, gpu=0):
        """Shrinks the room with a plain lease."""
        return self.lease((self.available(gpu) - size) // 2**21 * 2**21, gpu)

    def granted(self, lease):
        """Waits for its grant, and returns it."""
        with self.WatchLeases(names=[lease.name]) as watch:
            return watch.until(lambda last: not last.leases[0].HasField("queue_place")).leases[0]

    def has_settled(self, job):
        """False while a part of its lease's hold also counts as its use, as just after it grew."""
        listed = outcome(self.ListLeases, timeout=1)
        return not any(
            lease.held_bytes > 0 and lease.held_bytes + lease.used_bytes > lease.size_bytes + 2**22
            for lease in getattr(listed, "leases", ())
            if any(name.startswith(f"{job.name}-") for name in lease.processes)
        )

    def available(self, gpu=0):
        return self.GetMemoryInfo(name=f"devices/{gpu}").available_bytes

    def full_name(self, job):
        return self.GetProcess(name=job.name).name

    def suspend(self, job, **fields):
        return self.SuspendProcess(name=self.full_name(job), **fields)

    def job_state(self, job):
        return enum_name(self.GetProcess(name=job.name), "state")

    def job_history(self):
        """The states that suspensions have gone through."""
        return [enum_name(e.process, "state") for e in self.events("PROCESS_STATE_CHANGED")]


def pid_in(name):
    return int(name.split("/")[1].split("-")[0])


def steps_of(lease):
    """Each room step's kind and pid."""
    return [(enum_name(step, "kind"), pid_in(step.process)) for step in lease.room_steps]


def enum_name(message, field):
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name


def verdict(device):
    """Its state, reason, action and whether it is schedulable."""
    health = device.health
    return (
        enum_name(health, "state"),
        health.reason,
        enum_name(health, "action"),
        health.schedulable,
    )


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
