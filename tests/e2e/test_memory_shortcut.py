"""From the second call on, GetMemoryInfo may bypass the loop. No answer may show it."""

import pytest

from support import GIB, MIB
from support.api import at_once, refused


@pytest.fixture
def read(api):
    def read():
        return api.GetMemoryInfo(name="devices/0")

    read()
    return read


def test_every_reading_is_live(read, job, machine):
    first = read()
    for _ in range(20):
        job("filled(2 * MIB)")
        now = read()
        assert (now.name, now.used_bytes) == (first.name, machine.used_bytes())
        assert now.available_bytes == now.free_bytes


def test_a_promise_that_takes_no_memory_shows_at_once(read, api, job, context):
    free = read().free_bytes
    for _ in range(5):
        assert read().available_bytes == read().available_bytes == free
        lease = api.lease(2 * GIB, holder={"process": job.name})
        assert read().available_bytes < free - GIB
        api.DeleteLease(name=lease.name)
        assert read().available_bytes == read().available_bytes == free
        buffer = api.buffer(context, "m", MIB, "MANAGED")
        assert read().available_bytes < free
        api.DeleteBuffer(name=buffer)


@pytest.mark.parametrize(
    ("fault", "reason"), [("hang", "DEVICE_UNRESPONSIVE"), ("lost", "DEVICE_LOST")]
)
def test_all_who_wait_learn_of_a_failure(read, api, machine, fault, reason):
    machine.fault(0, fault)
    errors = at_once(api.GetMemoryInfo, [{"name": "devices/0", "timeout": 10}] * 20)
    assert {error.reason for error in errors} == {reason}


def test_it_does_not_keep_the_driver(read, api):
    api.DetachDriver()
    with refused("UNAVAILABLE", "DRIVER_DETACHED"):
        read()
