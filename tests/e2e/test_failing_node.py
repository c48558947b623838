"""The daemon tells the truth, and stays up, while GPUs and the driver fail."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import GIB, wait_until
from support.api import ApiError, outcome, refused, verdict

LOST = ("LOST", "DEVICE_LOST", "REBOOT_NODE", False)


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=4", "--memory=10GiB")


def states(api):
    return [verdict(device)[0] for device in api.ListDevices().devices]


def test_one_gpu_of_four_is_lost_under_its_known_uuid(daemon, start_daemon, machine):
    def check(daemon, runs):
        api = daemon.admin
        devices = api.ListDevices().devices
        assert [device.uuid for device in devices] == [gpu.uuid for gpu in machine.gpus()]
        assert verdict(api.GetDevice(name=devices[2].name)) == verdict(devices[2]) == LOST
        for device in (devices[0], devices[1], devices[3]):
            assert device.health.schedulable
            assert api.GetMemoryInfo(name=device.name).free_bytes == 10 * GIB
            assert api.ProbeDevice(name=device.name).passed
        assert [(e.device, verdict(e)) for e in api.events("HEALTH_CHANGED")] == [
            (devices[2].name, LOST)
        ] * runs
        assert daemon.metric("device_health", state="lost") == [0, 0, 1, 0]
        assert [daemon.http(page)[0] for page in ("/healthz", "/readyz")] == [200, 200]

    assert states(daemon.admin) == ["HEALTHY"] * 4
    machine.fault(2, "lost")
    check(daemon, runs=1)
    daemon.stop()
    check(start_daemon(machine, folder=daemon.folder), runs=2)


def test_a_job_on_two_gpus_is_still_reclaimed_from_when_one_is_lost(api, machine, job):
    job(f"cache({GIB}); start(1); start(0)")
    machine.fault(1, "lost")
    assert api.ReclaimMemory(name=job.name).released_bytes == GIB


def test_calls_meet_their_deadlines_while_gpus_hang_for_ever(daemon, api, machine):
    calls = [("ListDevices", {}), ("GetNode", {}), ("ListProcesses", {}), ("ListEvents", {})]
    for method in ("GetDevice", "GetMemoryInfo", "ReclaimMemory"):
        calls += [(method, {"name": "devices/0"}), (method, {"name": "devices/3"})]

    def failures_of_1000_calls():
        def call(number):
            method, fields = calls[number % len(calls)]
            return method, fields.get("name"), outcome(getattr(api, method), timeout=10, **fields)

        with ThreadPoolExecutor(50) as threads:
            results = list(threads.map(call, range(1000)))
        return {(method, name, r.reason) for method, name, r in results if isinstance(r, ApiError)}

    def unresponsive(*targets):
        methods = ("GetMemoryInfo", "ReclaimMemory")
        return {(m, f"devices/{t}", "DEVICE_UNRESPONSIVE") for m in methods for t in targets}

    assert failures_of_1000_calls() == set()
    threads = daemon.usage("Threads")

    machine.fault(0, "hang")
    assert failures_of_1000_calls() == unresponsive(0)
    wait_until(lambda: states(api) == ["UNRESPONSIVE"] + ["HEALTHY"] * 3)
    hung = api.GetDevice(name="devices/0")
    assert hung.reading_age.seconds >= 2
    assert not hung.HasField("memory")
    later = api.GetDevice(name="devices/0")
    assert later.read_time == hung.read_time
    assert later.reading_age.ToNanoseconds() > hung.reading_age.ToNanoseconds()
    assert [daemon.http(page)[0] for page in ("/healthz", "/readyz")] == [200, 200]

    machine.fault("all", "hang")
    assert failures_of_1000_calls() == unresponsive(0, 3) | {
        ("ListProcesses", None, "DEVICE_UNRESPONSIVE")
    }
    wait_until(lambda: states(api) == ["UNRESPONSIVE"] * 4)
    assert min(daemon.metric("device_reading_age_seconds")) >= 2
    assert [daemon.http(page)[0] for page in ("/healthz", "/readyz")] == [200, 503]
    assert api.health() == "NOT_SERVING"
    # gRPC's own pool grows and shrinks a little.
    assert daemon.usage("Threads") <= threads + 12
    assert daemon.stop() == 0


def test_a_list_is_answered_within_a_short_deadline_as_a_gpu_hangs(api, machine):
    machine.fault(0, "hang")
    assert len(api.ListDevices(timeout=1).devices) == 4


def test_lost_access_to_the_driver_fails_healthz_and_blames_no_gpu(daemon, api, machine, context):
    with api.WatchDevices(interval={"nanos": 20_000_000}) as watch:
        machine.fault("all", "denied")
        while not watch.next().node.HasField("error"):
            assert {verdict(device)[0] for device in watch.last.devices} <= {"HEALTHY", "UNKNOWN"}
    error = watch.last.node.error
    assert error.reason == "DRIVER_ACCESS_LOST"
    assert daemon.http("/healthz") == (503, error.message + "\n")
    assert error.message in daemon.log()
    with refused("UNAVAILABLE", "DRIVER_ACCESS_LOST", saying="No GPU is at fault"):
        api.ListDevices()

    machine.fault("all", "none")
    wait_until(lambda: daemon.http("/healthz")[0] == daemon.http("/readyz")[0] == 200)
    assert states(api) == ["HEALTHY"] * 4
    assert api.events("HEALTH_CHANGED") == []
    assert api.state(context) == "READY"


def test_an_idle_daemon_notices_lost_access(daemon, api, machine):
    api.GetNode()
    machine.fault("all", "denied")
    wait_until(lambda: daemon.http("/healthz")[0] == 503)
    api.DetachDriver()
    assert daemon.http("/healthz")[0] == 200


@pytest.mark.parametrize("fault", ["no-driver", "mismatch", "lost"])
def test_nothing_else_fails_healthz(daemon, api, machine, fault):
    api.GetNode()
    machine.fault("all", fault)
    wait_until(lambda: daemon.http("/readyz")[0] == 503)
    assert daemon.http("/healthz") == (200, "ok\n")


@pytest.mark.parametrize("fault", ["denied", "hang"])
def test_nor_does_a_fault_that_a_new_daemon_starts_with(start_daemon, machine, fault):
    machine.fault("all", fault)
    daemon = start_daemon(machine)
    daemon.admin.GetNode()
    wait_until(lambda: daemon.http("/readyz")[0] == 503)
    assert daemon.http("/healthz") == (200, "ok\n")


@pytest.mark.parametrize("fault", ["no-driver", "mismatch"])
def test_a_container_that_started_before_the_driver_fails_healthz(start_daemon, machine, fault):
    machine.fault("all", fault)
    daemon = start_daemon(machine, "--healthz_needs_driver")
    cause = wait_until(lambda: daemon.admin.GetNode().error.message)
    wait_until(lambda: daemon.http("/healthz") == (503, cause + "\n"))
    daemon.admin.DetachDriver()
    wait_until(lambda: daemon.http("/healthz")[0] == 200)
    machine.fault("all", "none")
    daemon.admin.AttachDriver()
    wait_until(lambda: daemon.http("/healthz")[0] == daemon.http("/readyz")[0] == 200)
