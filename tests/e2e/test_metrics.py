import contextlib
import socket

import pytest

from support import GIB, wait_until
from support.api import outcome
from support.tools import ROOT, promtool


@pytest.fixture
def page(daemon, api, machine, job):
    """The metrics of a node on which a little of everything has happened."""
    api.await_xid_listeners()
    machine.fault(0, "xid=31")
    machine.fault(1, "mig=2")
    api.ReclaimMemory(name=job.name)
    wait_until(
        lambda: daemon.metric("device_xids_total") and len(daemon.metric("device_info")) == 5
    )
    return daemon.http("/metrics")[1]


def test_promtool_finds_nothing_wrong(page):
    checked = promtool("check", "metrics", input=page)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert promtool("check", "metrics", input=page.replace("rpcs_total", "rpcs")).returncode != 0


def test_the_docs_name_every_metric(page, secure):
    page += secure.daemon.http("/metrics", tls=secure.https("viewer.test"))[1]
    names = [line.split()[2] for line in page.splitlines() if line.startswith("# TYPE")]
    assert len(names) > 25
    text = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in names if f"`{name.removeprefix('gpukeeper_')}`" not in text] == []


def test_device_metrics_are_the_apis_readings_in_base_units(daemon, api, job):
    wait_until(lambda: daemon.metric("device_utilization_ratio") == [0.4, 0, 0])
    device = api.GetDevice(name="devices/0")
    for name, value in {
        "device_memory_used_bytes": device.memory.used_bytes,
        "device_memory_total_bytes": device.memory.total_bytes,
        "device_power_watts": 272,
        "device_temperature_celsius": 44,
        "device_processes": 1,
    }.items():
        assert daemon.metric(name, device=device.uuid) == [value], name
    assert daemon.metric("device_clock_hertz", device=device.uuid, clock="sm") == [1.98e9]


def test_a_lost_gpu_keeps_its_health_and_loses_its_readings(daemon, machine):
    assert len(wait_until(lambda: daemon.metric("device_memory_free_bytes"))) == 3
    machine.fault(1, "lost")
    wait_until(lambda: daemon.metric("device_schedulable") == [1, 0, 1])
    assert len(daemon.metric("device_memory_free_bytes")) == 2


def test_reclaimed_bytes_are_those_that_left_workloads(daemon, api, job):
    job(f"cache({GIB})")
    api.ReclaimMemory(name=job.name, validate_only=True)
    assert daemon.metric("device_reclaimed_bytes_total") == []
    api.ReclaimMemory(name=job.name)
    job(f"cache({2 * GIB})")
    api.TrimPool(name=f"{job.context}/pools/default")
    assert daemon.metric("device_reclaimed_bytes_total") == [3 * GIB]


def test_calls_are_counted_and_timed(daemon, api):
    for name in ("devices/0", "devices/1", "devices/9"):
        outcome(api.GetMemoryInfo, name=name)
    outcome(daemon.viewer.CordonDevice)
    method = "DeviceService/GetMemoryInfo"
    assert daemon.metric("rpcs_total", method=method, code="OK") == [2]
    assert daemon.metric("rpcs_total", method=method, code="NOT_FOUND") == [1]
    assert daemon.metric("rpcs_total", code="PERMISSION_DENIED") == [1]
    assert daemon.metric("rpc_duration_seconds_count", method=method) == [3]


def test_other_requests_are_refused_and_idle_connections_starve_no_probe(daemon):
    assert daemon.http("/") == (404, "The pages are [/healthz, /metrics, /readyz].\n")
    assert daemon.http("/healthz", "POST")[0] == 405
    idle = [socket.create_connection(daemon.http_address.split(":")) for _ in range(4)]
    assert daemon.http("/healthz") == (200, "ok\n")
    for connection in idle:
        connection.close()


def test_http_can_be_turned_off(start_daemon, machine):
    assert start_daemon(machine, "--http_listen=").http_address is None


def test_connections_that_say_nothing_hold_up_no_probe(daemon):
    host, port = daemon.http_address.split(":")
    threads = daemon.usage("Threads")
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection((host, port), 20))
        assert daemon.http("/healthz")[0] == 200
        assert daemon.usage("Threads") < threads + 24
