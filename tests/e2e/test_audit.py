import datetime
import json
import os

from support import MIB, wait_until
from support.api import outcome


def test_a_change_says_who_did_what_to_which_target_and_how_it_ended(secure, machine):
    admin, device = secure.api("admin.test"), f"devices/{machine.gpus()[1].uuid}"
    reason = 'a "loud" fan \\ für Zoë'
    admin.CordonDevice(name="devices/1", reason=reason)
    outcome(admin.DeleteContext, name="devices/1/contexts/gone")
    outcome(secure.api("scheduler.test").UncordonDevice, name='devices/1\n{"audit":')
    secure.daemon.admin.UncordonDevice(name="devices/1")

    lines = secure.daemon.audit()
    fields = ["audit", "identity", "role", "method", "target", "result"]
    assert [[line[field] for field in fields] for line in lines] == [
        ["change", "admin.test", "admin", "DeviceService/CordonDevice", device, "OK"],
        [
            "change",
            "admin.test",
            "admin",
            "ContextService/DeleteContext",
            f"{device}/contexts/gone",
            "NOT_FOUND",
        ],
        [
            "denial",
            "scheduler.test",
            "scheduler",
            "DeviceService/UncordonDevice",
            'devices/1?{"audit":',
            "ROLE_REQUIRED",
        ],
        ["change", "", "admin", "DeviceService/UncordonDevice", device, "OK"],
    ]
    assert lines[0]["reason"] == reason
    assert "127.0.0.1" in lines[0]["address"]
    assert lines[3]["address"] == "api.sock"
    age = datetime.datetime.now(datetime.timezone.utc) - datetime.datetime.fromisoformat(
        lines[0]["time"]
    )
    assert 0 <= age.total_seconds() < 120


def test_reads_dry_runs_and_a_buffers_contents_are_left_out(daemon, api, context, job):
    buffer = api.buffer(context, "b", MIB)
    api.WriteBuffer(name=buffer, data=b"secret")
    api.ListDevices()
    api.ReclaimMemory(name=job.name, validate_only=True)
    outcome(daemon.viewer.ReadBuffer, name=buffer)
    methods = [line["method"].partition("/")[2] for line in daemon.audit()]
    assert methods == ["CreateContext", "CreateBuffer", "WriteBuffer", "ReadBuffer"]
    assert "data" not in daemon.audit()[2]["request"]


def test_a_reclaim_from_a_gpu_names_the_processes(daemon, api, start_job):
    job = start_job(GPUKEEPER_ALLOW="reclaim")
    api.ReclaimMemory(name="devices/0")
    assert f"processes/{job.pid}-" in daemon.audit()[-1]["response"]


def test_a_change_that_is_under_way_at_sigterm_has_its_line(daemon, api, machine, job):
    machine.fault(0, "hang")
    reclaim = api.ReclaimMemory.future(name=job.name)
    # gRPC may hand calls over out of order, so one is not enough to follow the reclaim through.
    for _ in range(20):
        api.GetNode()
    assert daemon.stop() == 0
    machine.fault(0, "none")
    assert reclaim.exception()
    assert [(line["target"], line["result"]) for line in daemon.audit()] == [
        (job.name, "SHUTTING_DOWN")
    ]


def test_a_reader_that_stalls_stops_nothing_and_loses_only_denials(
    start_daemon, machine, new_folder
):
    folder = new_folder()
    os.mkfifo(folder / "audit")
    with open(os.open(folder / "audit", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        daemon = start_daemon(machine, folder=folder)
        for _ in range(1500):
            assert outcome(daemon.viewer.TrimPool, name="x" * 512).code == "PERMISSION_DENIED"
        daemon.admin.CordonDevice(name="devices/0")
        text = bytearray()
        wait_until(lambda: text.extend(pipe.read() or b"") or b'"lines"' in text, 60)
    *denials, change, dropped = map(json.loads, text.splitlines())
    assert change["method"] == "DeviceService/CordonDevice"
    assert len(denials) + dropped["lines"] == 1500
