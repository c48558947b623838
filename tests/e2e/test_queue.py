"""Requests that wait, their order, and priorities."""

import functools
import signal
import subprocess

import pytest

from support import GIB, wait_until
from support.api import enum_name, refused, steps_of
from support.daemon import process_state
from support.job import START


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=2", "--memory=80GiB")


def no_room(saying=""):
    return refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying=saying)


def test_a_waiter_is_granted_with_its_token_when_a_lease_ends(api, daemon, start_job):
    full = api.lease(80 * GIB)
    waiting = api.lease(8 * GIB, lease_id="next", queue=True)
    assert (enum_name(waiting, "state"), waiting.device) == ("QUEUED", "")
    assert (waiting.queue_place.position, "8 GiB short" in waiting.queue_place.reason) == (1, True)
    assert api.lease(8 * GIB, lease_id="next", queue=True).token == waiting.token
    assert daemon.metric("owner_queued_bytes") == [8 * GIB]
    with refused("FAILED_PRECONDITION", "IN_USE", saying="still in the queue"):
        api.UpdateLease(name=waiting.name, size_bytes=GIB)

    api.DeleteLease(name=full.name)
    assert api.granted(waiting).held_bytes == 8 * GIB
    assert start_job(GPUKEEPER_LEASE=waiting.token)("fits(7 * GIB), fits(8 * GIB)") == [True, False]
    assert daemon.metric("queue_length") == [0]
    wait_until(lambda: daemon.metric("queue_wait_seconds_count") == [1])
    events = [e.lease for e in api.events("LEASE_CHANGED") if e.lease.name == waiting.name]
    assert [enum_name(lease, "state") for lease in events] == ["QUEUED", "HELD", "CLAIMED"]


def test_a_waiter_is_granted_when_a_job_without_the_agent_ends_or_a_gpu_returns(api, start_job):
    job = start_job(f"{START}; filled(60 * GIB)", agent=False)
    api.CordonDevice(name="devices/1")
    first, second = (api.lease(50 * GIB, gpu=None, queue=True) for _ in range(2))
    job.finish()
    api.granted(first)
    assert api.lease_state(second) == "QUEUED"
    api.UncordonDevice(name="devices/1")
    assert api.granted(second).held_bytes == 50 * GIB


def test_every_field_of_a_request_is_stored(daemon, api, start_daemon, machine, job):
    full = api.lease(80 * GIB, gpu=1)
    lease = {
        "size_bytes": GIB,
        "limit_bytes": 2 * GIB,
        "priority": -3,
        "holder": {"process": job.name},
    }
    request = {"lease": lease, "batch_id": "all", "count": 2, "devices": ["devices/0", "devices/1"]}
    request |= {
        "queue": True,
        "spread": True,
        "may_reclaim": True,
        "may_suspend": [api.full_name(job)],
    }
    tokens = [lease.token for lease in api.BatchCreateLeases(**request).leases]
    # The daemon now compares the file with what it believes to have written.
    daemon.state_file.touch()
    api.CordonDevice(name="devices/1")
    api.DeleteLease(name=full.name)
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert [lease.token for lease in api.BatchCreateLeases(**request).leases] == tokens


def test_what_can_never_fit_does_not_wait(api):
    with no_room("more than the GPU can ever give"):
        api.lease(81 * GIB, queue=True)
    with refused("OUT_OF_RANGE"):
        api.BatchCreateLeases(lease={"size_bytes": GIB}, count=3, queue=True)
    with refused("INVALID_ARGUMENT", saying="lease.priority"):
        api.lease(GIB, priority=1001)
    assert api.queue() == []


@pytest.mark.parametrize("queue", [True, False])
def test_a_large_request_is_granted_under_an_endless_stream_of_small_ones(api, queue):
    running = [api.lease(10 * GIB) for _ in range(8)]
    large = api.lease(40 * GIB, queue=True)
    for _ in range(4):
        assert api.lease_state(large) == "QUEUED"
        api.DeleteLease(name=running.pop(0).name)
        if len(running) == 4:
            break
        if queue:
            assert enum_name(api.lease(10 * GIB, queue=True), "state") == "QUEUED"
        else:
            with no_room("ahead of it in the queue"):
                api.lease(10 * GIB)
        with no_room("Requests in the queue come first"):
            api.UpdateLease(name=running[0].name, size_bytes=11 * GIB)
    assert api.granted(large).held_bytes == 40 * GIB


def test_a_later_request_passes_where_it_delays_nobody(api):
    full = api.lease(80 * GIB)
    pair = api.BatchCreateLeases(
        batch_id="pair", lease={"size_bytes": 30 * GIB}, count=2, queue=True
    )
    assert [lease.queue_place.position for lease in pair.leases] == [1, 1]
    with no_room():
        api.lease(51 * GIB, gpu=1)
    assert enum_name(api.lease(50 * GIB, gpu=1), "state") == "HELD"
    api.DeleteLease(name=full.name)
    assert len({api.granted(lease).device for lease in pair.leases}) == 2


def test_a_request_leaves_when_it_is_deleted_or_not_renewed(api):
    api.lease(80 * GIB)
    api.BatchCreateLeases(batch_id="pair", lease={"size_bytes": GIB}, count=2, queue=True)
    with refused("ALREADY_EXISTS"):
        api.lease(GIB, lease_id="pair-1", queue=True)
    api.DeleteLease(name="leases/pair-1")
    kept = api.lease(GIB, ttl=2, lease_id="kept", queue=True)
    api.lease(GIB, ttl=3, lease_id="left", queue=True)
    wait_until(lambda: api.RenewLease(name=kept.name) and api.queue() == ["kept"])


def test_a_higher_priority_suspends_the_fewest_and_lowest(api, start_job):
    def job(size, priority, allow="suspend"):
        token = api.lease(size * GIB, priority=priority).token
        return start_job(
            f"{START}; data = filled(GIB)", GPUKEEPER_LEASE=token, GPUKEEPER_ALLOW=allow
        )

    small = [job(6, -2), job(6, -2)]
    job(20, 1)
    lowest_large, unwilling, equal = job(14, 0), job(16, -5, allow=""), job(18, 5)
    with no_room("Making room would not suffice") as refusal:
        api.lease(60 * GIB, priority=5)
    assert f"Process {equal.pid} was passed over: Its priority of 5" in refusal.value.message
    assert f"Process {unwilling.pid} was passed over: " in refusal.value.message

    lease = api.lease(12 * GIB, priority=5)
    assert steps_of(lease) == [("SUSPEND", lowest_large.pid)]
    api.DeleteLease(name=lease.name)
    assert all(one("holds(data)") for one in (lowest_large, *small))


def test_a_higher_priority_goes_first_and_suspends_from_the_queue(api, start_job):
    blocking = api.lease(40 * GIB)
    variables = {"GPUKEEPER_LEASE": api.lease(30 * GIB).token, "GPUKEEPER_ALLOW": "suspend"}
    job = start_job(f"{START}; data = filled(GIB)", **variables)
    api.lease(70 * GIB, lease_id="usual", queue=True)
    urgent = api.lease(70 * GIB, lease_id="urgent", priority=1, queue=True)
    wait_until(lambda: api.queue() == ["urgent", "usual"])
    assert api.job_state(job) == "RUNNING"
    api.DeleteLease(name=blocking.name)
    assert steps_of(api.granted(urgent)) == [("SUSPEND", job.pid)]
    api.DeleteLease(name=urgent.name)
    assert job("holds(data)")
    assert api.queue() == ["usual"]


@pytest.mark.unsanitized
@pytest.mark.timeout(400)
def test_a_thousand_are_granted_in_order_across_a_kill(daemon, start_daemon, machine):
    api = daemon.admin
    running = api.lease(80 * GIB)
    waiting = [api.lease(50 * GIB, queue=True) for _ in range(1000)]
    for number, lease in enumerate(waiting):
        api.DeleteLease(name=running.name)
        if number == 500:
            daemon.kill()
            daemon = start_daemon(machine, folder=daemon.folder)
            api = daemon.admin
        # Only one fits, so any other's grant would keep this one waiting.
        running = api.granted(lease)
        assert enum_name(running, "state") == "HELD"
    assert api.queue() == []


def start_run(cli, options):
    line = f"run --memory 8GiB --gpu 0 {options} -- echo ran"
    # A shell makes its background jobs ignore SIGINT, and the tests may be one.
    hear = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return cli.start(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=hear
    )


def test_run_shows_its_place_and_outlasts_a_restart(api, cli, daemon, start_daemon, machine):
    full, first = api.lease(80 * GIB), api.lease(GIB, lease_id="first", queue=True)
    with start_run(cli, "--wait 1m") as run:
        assert "number 2 in the queue" in run.stderr.readline()
        table = cli("queue").splitlines()
        assert [line.split()[:2] for line in table[1:]] == [["1", "first"], ["2", api.queue()[1]]]
        assert "1 GiB short" in table[1]
        daemon.kill()
        api = start_daemon(machine, folder=daemon.folder).admin
        api.DeleteLease(name=first.name)
        assert "number 1 in the queue" in run.stderr.readline()
        api.DeleteLease(name=full.name)
        assert (run.communicate(timeout=30)[0], run.returncode) == ("ran\n", 0)
    assert cli("queue") == "Nobody is waiting.\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_takes_run_out_of_the_queue(api, cli, number):
    api.lease(80 * GIB)
    with start_run(cli, "--wait 1m") as run:
        assert "number 1" in run.stderr.readline()
        run.send_signal(number)
        assert (run.communicate(timeout=30)[0], run.returncode) == ("", -number)
    assert api.queue() == []


def test_waiting_ends_with_its_time_or_a_deletion(api, cli):
    full = api.lease(80 * GIB)
    assert "Gave up after 1s" in cli.fails("lease create --memory 8GiB --gpu 0 --wait 1s", 6)
    assert api.queue() == []
    with start_run(cli, "--wait 1m") as run:
        api.DeleteLease(name=f"leases/{wait_until(api.queue)[0]}")
        assert "has left the queue" in run.communicate(timeout=30)[1]
    with cli.start("lease create --memory 8GiB --gpus 2 --wait 1m", stdout=subprocess.PIPE) as pair:
        wait_until(api.queue)
        api.DeleteLease(name=full.name)
        assert b"GPUKEEPER_LEASE=" in pair.communicate(timeout=30)[0]


def test_run_spreads_and_lease_create_packs(api, cli):
    fuller = api.lease(GIB, gpu=1).device
    show = "-- printenv CUDA_VISIBLE_DEVICES"
    assert cli(f"run --memory 1GiB {show}").strip() not in fuller
    assert cli(f"run --memory 1GiB --placement Pack {show}").strip() in fuller
    assert cli.json("lease create --memory 1GiB")["device"] == fuller
    assert cli.json("lease create --memory 1GiB --placement spread")["device"] != fuller


def test_a_stopped_waiter_is_passed_over_and_keeps_its_place(api, cli):
    full = api.lease(80 * GIB)
    with start_run(cli, "--wait 1m") as run:
        assert "number 1" in run.stderr.readline()
        run.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: process_state(run.pid) == "T")
            later = api.lease(80 * GIB, queue=True)
            api.DeleteLease(name=full.name)
            api.granted(later)
            assert "holder is stopped" in cli("queue")
        finally:
            run.send_signal(signal.SIGCONT)
        api.DeleteLease(name=later.name)
        assert run.communicate(timeout=30)[0] == "ran\n"


def test_nobody_is_suspended_for_a_waiter_that_has_ended(api, start_job):
    blocking, waiter = api.lease(40 * GIB), start_job("pass")
    start_job(GPUKEEPER_LEASE=api.lease(30 * GIB).token, GPUKEEPER_ALLOW="suspend")
    api.lease(70 * GIB, priority=1, holder={"process": waiter.name}, queue=True)
    waiter.kill()
    wait_until(lambda: not api.queue())
    api.DeleteLease(name=blocking.name)
    assert (api.job_history(), api.available()) == ([], 50 * GIB)


def test_one_whose_holder_has_outgrown_it_fails_and_blocks_nobody(api, start_job):
    job = start_job()
    blocking = api.lease(api.available())
    outgrown = api.lease(GIB, holder={"process": job.name}, queue=True)
    # While the GPU is cordoned, the request is not tried.
    api.CordonDevice(name="devices/0")
    api.DeleteLease(name=blocking.name)
    job("filled(2 * GIB)")
    api.UncordonDevice(name="devices/0")
    assert "The holder already uses" in api.granted(outgrown).error.message
    api.lease(api.available())


def test_the_lowest_priority_is_suspended_whichever_gpu_it_is_on(api, start_job):
    jobs = [
        start_job(
            GPUKEEPER_LEASE=api.lease(size * GIB, gpu=gpu, priority=priority).token,
            GPUKEEPER_ALLOW="suspend",
            CUDA_VISIBLE_DEVICES=api.GetDevice(name=f"devices/{gpu}").uuid,
        )
        for gpu, size, priority in [(0, 60, -1), (1, 70, -100)]
    ]
    jobs[1]("filled(GIB)")
    plan = api.lease(40 * GIB, gpu=None, validate_only=True)
    assert steps_of(plan) == [("SUSPEND", jobs[1].pid)]


def test_fit_leaves_out_what_the_queue_waits_for(api, cli):
    for gpu in (0, 1):
        api.lease(70 * GIB, gpu=gpu)
    waiting = api.lease(60 * GIB, gpu=None, queue=True)
    wait_until(lambda: api.GetDevice(name="devices/1").queued_bytes == 60 * GIB)
    assert cli.run("fit 1GiB").returncode == 6
    api.DeleteLease(name=waiting.name)
    wait_until(lambda: cli.run("fit 1GiB").returncode == 0)
