"""WatchDevices, and the history of events."""

import asyncio
import contextlib
import json
import subprocess
import threading

import grpc
import pytest

from support import GIB, MIB, wait_until
from support.api import Api, enum_name, path_of, refused

MS = 1_000_000
FAST = {"nanos": 20 * MS}
# So that the client's own buffers hide little of a reader's lag.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


def test_a_watch_sends_a_snapshot_then_changes_and_heartbeats(daemon, api):
    api.await_xid_listeners()
    with daemon.viewer.WatchDevices(interval=FAST, heartbeat={"nanos": 100 * MS}) as watch:
        first = watch.first
        assert first.instance_id == api.GetNode().instance_id != ""
        assert [device.memory.free_bytes for device in first.devices] == [10 * GIB] * 3
        beat = watch.until(lambda s: s.devices[0].read_time != first.devices[0].read_time)
        assert beat.sequence == first.sequence

        api.CordonDevice(name="devices/1")
        assert watch.until(lambda s: not s.devices[1].health.schedulable).sequence > first.sequence


def test_changes_are_no_closer_than_the_interval(api):
    with api.WatchDevices(interval={"seconds": 1}, heartbeat={"seconds": 60}) as watch:
        for index in range(3):
            api.CordonDevice(name=f"devices/{index}")
        assert watch.next().time.ToMilliseconds() - watch.first.time.ToMilliseconds() >= 950


def test_the_sampler_slows_down_without_watchers(daemon, api, start_daemon, machine):
    def count_wakeups(of):
        before = of.usage("voluntary_ctxt_switches")
        return lambda: of.usage("voluntary_ctxt_switches") - before

    with api.WatchDevices(interval=FAST):
        wakeups = count_wakeups(daemon)
        wait_until(lambda: wakeups() >= 50)
    wait_until(lambda: daemon.metric("watchers") == [0])

    # A daemon that is still watched is the clock.
    watched = start_daemon(machine).once_ready()
    with watched.admin.WatchDevices(interval=FAST):
        wakeups, watched_wakeups = count_wakeups(daemon), count_wakeups(watched)
        wait_until(lambda: watched_wakeups() >= 200)
        assert wakeups() * 4 < watched_wakeups()


@pytest.mark.parametrize(
    ("method", "fields", "saying"),
    [
        ("WatchDevices", {"interval": {"nanos": 19 * MS}}, "interval must be from 20ms to 1m"),
        ("WatchDevices", {"interval": {"seconds": 2**62}}, "interval"),
        ("WatchDevices", {"heartbeat": {"seconds": -1}}, "heartbeat"),
        ("WatchEvents", {"heartbeat": {}}, "heartbeat"),
        ("WatchEvents", {"cursor": "yesterday"}, "cursor"),
        ("ListEvents", {"kinds": [99]}, "kinds"),
        ("ListEvents", {"device": "0"}, "device must have the form"),
        ("CordonDevice", {"name": "devices/0", "reason": "x" * 513}, "reason"),
        ("CordonDevice", {"name": "devices/0", "reason": "\x1b[2J"}, "reason"),
        ("CordonDevice", {"name": "devices/0", "reason": "\x9b2J"}, "reason"),
    ],
)
def test_bad_input(api, method, fields, saying):
    with refused("INVALID_ARGUMENT", saying=saying):
        getattr(api, method)(**fields)


def test_every_change_is_in_the_history_with_its_caller_and_reason(api, cli, job):
    context = api.CreateContext(parent="devices/1", reason="a test")
    buffer = api.buffer(context.name, "b", 16)
    api.WriteBuffer(name=buffer, data=b"secret", offset_bytes=1)
    api.ReadBuffer(name=buffer)
    api.ReclaimMemory(name=job.name, validate_only=True)
    api.UpdateLimits(limits={"name": f"{context.name}/limits", "stack_size_bytes": 2048})
    with refused("NOT_FOUND"):
        api.DeleteContext(name="devices/0/contexts/absent")
    cli(f"reclaim {job.pid} --reason urgent")

    created, _, written, limited, failed, reclaimed = events = api.events("CHANGE")
    assert (created.change.target, created.change.reason) == (context.name, "a test")
    assert created.change.method == "ContextService/CreateContext"
    assert created.device == limited.device == api.GetDevice(name="devices/1").name
    assert json.loads(written.change.request) == {"name": buffer, "offset_bytes": "1"}
    assert [event.error.reason for event in events] == ["", "", "", "", "NOT_FOUND", ""]
    assert failed.change.target == api.GetDevice(name="devices/0").name + "/contexts/absent"
    caller = reclaimed.change.caller
    assert (caller.role, caller.address, reclaimed.change.reason) == ("admin", "api.sock", "urgent")
    assert "(gpukeeper; uid " in caller.user_agent


@pytest.mark.unsanitized
def test_every_call_that_changes_something_takes_a_reason(package):
    for name, method in package.methods.items():
        if method.full_name.startswith("gpukeeper."):
            reads = name.startswith(("Get", "List", "Read", "Watch"))
            # Renewals would drown the history.
            reads |= name == "RenewLease"
            assert ("reason" in method.input_type.fields_by_name) != reads, name


def test_events_resume_after_a_cursor_and_a_restart_is_a_gap(daemon, api, start_daemon, machine):
    with api.WatchEvents(cursor="now", kinds=["CHANGE"], device="devices/1") as watch:
        assert not watch.first.events
        api.CordonDevice(name="devices/0")
        api.CordonDevice(name="devices/1", reason="first")
        assert [e.change.reason for e in watch.until(lambda page: page.events).events] == ["first"]
    api.CordonDevice(name="devices/1", reason="second")
    with api.WatchEvents(cursor=watch.last.cursor, kinds=["CHANGE"]) as resumed:
        assert [event.change.reason for event in resumed.first.events] == ["second"]
        assert not resumed.first.missed
        daemon.stop()
        with refused("UNAVAILABLE", "SHUTTING_DOWN"):
            resumed.until(lambda _: False)

    api = start_daemon(machine, folder=daemon.folder).admin
    api.GetNode()
    page = api.ListEvents(cursor=resumed.last.cursor)
    assert (page.missed, enum_name(page.events[0], "kind")) == (True, "DRIVER_CHANGED")
    assert page.instance_id != resumed.last.instance_id


def test_the_cli_follows_events_through_a_restart(daemon, cli, start_daemon, machine):
    line = "events --follow --kind change --json --count 2"
    with cli.start(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            daemon.admin.CordonDevice(name="devices/0", reason="before")
            assert json.loads(follower.stdout.readline())["change"]["reason"] == "before"
            daemon.kill()
            api = start_daemon(machine, folder=daemon.folder).admin
            api.UncordonDevice(name="devices/0", reason="after")
            assert json.loads(follower.stdout.readline())["change"]["reason"] == "after"
            assert follower.wait(20) == 0
        finally:
            follower.kill()
        assert "may have been missed" in follower.stderr.read()


def test_the_cli_watches(daemon, api, cli):
    assert len(cli("watch --count 1").splitlines()) == 3
    assert len(json.loads(cli("watch --count 1 --json"))["devices"]) == 3
    assert "from 20ms" in cli.fails("watch --interval 1ms", 2)
    api.CordonDevice(name="devices/2")
    assert "GPU 2  health-changed" in cli("events 2 --kind XID,health-changed")
    assert len(cli("events --count 1").splitlines()) == 1
    assert "xid" in cli.fails("events --kind xids", 2)
    daemon.stop()
    assert "Cannot connect" in cli.fails("watch", 3)


@contextlib.contextmanager
def crowd(daemon, package, size):
    """Watchers that read all the time. Yields how many messages each has had."""
    method = package.methods["WatchDevices"]
    request = package.message(method.input_type.full_name)
    counts, done = [0] * size, threading.Event()

    async def read(channel, number):
        interval = FAST if number % 100 == 0 else {"seconds": 1}
        stub = channel.unary_stream(path_of(method), request.SerializeToString)
        async for _ in stub(request(interval=interval), timeout=300):
            counts[number] += 1

    async def read_all():
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        channels = [grpc.aio.insecure_channel(daemon.address, options) for _ in range(50)]
        readers = [asyncio.create_task(read(channels[n % 50], n)) for n in range(size)]
        await asyncio.to_thread(done.wait)
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
        await asyncio.gather(*(channel.close() for channel in channels))

    thread = threading.Thread(target=lambda: asyncio.run(read_all()))
    thread.start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()


@pytest.mark.timeout(400)
def test_memory_stays_flat_under_churn_and_1000_watchers(simulate, start_daemon, package, report):
    machine = simulate("--gpus=8")
    daemon = start_daemon(machine)
    api = daemon.admin

    def run_25_processes():
        cursor = api.ListEvents(cursor="now").cursor
        start = [package.simulator, "workload", "--live=1MiB"]
        commands = [machine.command(*start, f"--device={n % 8}") for n in range(25)]
        jobs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
        try:
            wait_until(lambda: len(api.events("PROCESS_STARTED", cursor=cursor)) == 25, 60)
        finally:
            for job in jobs:
                job.kill()
                job.wait()
        wait_until(lambda: len(api.events("PROCESS_ENDED", cursor=cursor)) == 25, 60)

    def await_a_message_each():
        before = list(counts)
        wait_until(lambda: all(map(int.__gt__, counts, before)), 60)

    laggard = Api(package, daemon.address, SMALL_WINDOW)
    request = {"interval": FAST, "heartbeat": {"nanos": 100 * MS}, "timeout": 380}
    with laggard.channel, laggard.WatchDevices(**request) as unread:
        with crowd(daemon, package, 999) as counts:
            await_a_message_each()
            # A sanitized daemon on a busy machine may put a scrape off.
            wait_until(lambda: "gpukeeper_watchers 1000\n" in daemon.http("/metrics")[1], 60)
            sizes = []
            # The later rounds only show whether memory grows, which ASan hides.
            for round_number in range(4 if package.sanitized else 20):
                run_25_processes()
                if round_number % 2:
                    await_a_message_each()
                sizes.append(daemon.usage("VmRSS") * 1024 / MIB)

        # It has been spared nearly all that it missed.
        api.CordonDevice(name="devices/0")
        backlog = 0
        while unread.next().devices[0].health.schedulable:
            backlog += 1
        assert backlog * 4 < counts[0]
    wait_until(lambda: daemon.metric("watchers") == [0])
    if package.sanitized:
        pytest.skip("all but the memory was checked: ASan holds freed memory back")
    early, late = max(sizes[:10]), max(sizes[10:])
    report(f"1000 watchers: {early:.1f} MiB in the first 250 processes, {late:.1f} in the rest")
    report(f"messages: {sum(counts)} in all, {counts[0]} to a fast reader, {backlog} kept for none")
    assert late < early * 1.1, sizes


def test_events_take_the_name_for_every_device(api):
    api.CordonDevice(name="devices/1")
    assert api.events("CHANGE", device="devices/-") == api.events("CHANGE") != []
