"""Who may take what, what a wait shows, and what becomes of it without a daemon."""

import pytest

from support import GIB, wait_until
from support.api import ApiError, outcome, refused, steps_of
from support.job import START, Job
from support.lending import BOTH, BUSY, FLAGS, await_idle, with_data
from support.users import users_of


@pytest.fixture
def daemon(start_daemon, machine):
    return start_daemon(machine, *FLAGS).once_ready()


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=1", "--memory=5GiB")


@pytest.fixture
def sleeper(api, start_job):
    """Beside a lease, which keeps it from waking."""
    job = start_job(with_data(2 * GIB), GPUKEEPER_ALLOW=BOTH)
    await_idle(api, job)
    job.borrower = api.lease(4 * GIB, holder_allows_suspend=True)
    assert api.is_asleep(job)
    return job


@pytest.mark.parametrize(
    ("lender_allows", "borrower_allows", "lender_is", "fits"),
    [
        (BOTH, "suspend", "idle", True),
        ("reclaim", "suspend", "idle", False),
        (BOTH, "reclaim", "idle", False),
        (BOTH, "reclaim", "busy", False),
        ("none", BOTH, "idle", False),
    ],
)
def test_nothing_is_taken_without_both_sides_consent(
    api, start_job, lender_allows, borrower_allows, lender_is, fits
):
    code = f"{with_data(2 * GIB)}; cache(GIB)" + BUSY * (lender_is == "busy")
    lender = start_job(code, GPUKEEPER_ALLOW=lender_allows)
    borrower = start_job(GPUKEEPER_ALLOW=borrower_allows)
    if lender_is == "idle":
        await_idle(api, lender)
    assert borrower("fits(3 * GIB)") == fits
    assert (bool(api.loans()), api.events("PROCESS_WAITING")) == (fits, [])
    lender("loop.stop()" if lender_is == "busy" else "pass")


def test_the_operators_default_holds_for_jobs_that_say_nothing(start_daemon, machine):
    daemon = start_daemon(machine, *FLAGS, "--default_allow= Suspend, reclaim").once_ready()
    assert daemon.admin.GetNode().default_allow == ["reclaim", "suspend"]
    with (
        Job(machine, daemon.agent_socket) as silent,
        Job(machine, daemon.agent_socket, GPUKEEPER_ALLOW="none") as refusing,
    ):
        for job in (refusing, silent):
            job(with_data(GIB))
        await_idle(daemon.admin, silent, refusing)
        lease = daemon.admin.lease(3 * GIB, holder_allows_suspend=True)
        assert steps_of(lease) == [("SUSPEND", silent.pid)]
        assert daemon.admin.GetProcess(name=refusing.name).agent.allowed == []
        daemon.admin.DeleteLease(name=lease.name)
        assert silent("holds(data)")


def test_a_sleeper_sleeps_on_until_it_is_used(api, daemon, cli, sleeper):
    api.DeleteLease(name=sleeper.borrower.name)
    assert api.available() == 5 * GIB
    assert " asleep " in cli("top --once")
    assert daemon.metric("suspension_asleep") == [1]
    assert sleeper("holds(data)")


def test_a_long_wait_shows_everywhere_and_holds_later_leases_back(api, daemon, cli, sleeper):
    sleeper.send("holds(data)")
    wait_until(sleeper.errors)
    assert sleeper.errors().startswith("gpukeeper: Waiting for 2.546 GiB of GPU memory. It lacks")
    assert f"pid {sleeper.pid}" in cli("queue")
    assert " waiting " in cli("top --once")
    assert daemon.metric("process_wait_age_seconds")[0] >= 3
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="ahead of it"):
        api.lease(GIB)
    api.DeleteLease(name=sleeper.borrower.name)
    assert sleeper.receive()
    assert (sleeper.errors().count("\n"), api.waits()) == (1, [])


def test_a_cancelled_sleeper_stays_suspended_until_it_is_resumed(api, cli, sleeper):
    assert "lease delete" in cli.run(f"cancel {sleeper.pid}").stderr.decode()
    sleeper.send("holds(data)")
    wait_until(api.waits)
    assert "stays suspended" in cli(f"cancel {sleeper.pid}")
    api.DeleteLease(name=sleeper.borrower.name)
    assert (sleeper.answers_within(1), api.waits()) == (False, [])
    api.ResumeProcess(name=sleeper.name)
    assert sleeper.receive()


def test_suspending_a_sleeper_keeps_it_from_waking(api, sleeper):
    api.suspend(sleeper)
    api.DeleteLease(name=sleeper.borrower.name)
    sleeper.send("holds(data)")
    wait_until(lambda: api.GetProcess(name=sleeper.name).suspension.wanted)
    assert not sleeper.answers_within(0.5)
    api.ResumeProcess(name=sleeper.name)
    assert sleeper.receive()


@pytest.mark.parametrize("ending", ["room", "cancel", "timeout"])
def test_an_allocation_waits_as_long_as_the_job_says(api, cli, start_job, ending):
    lease = api.lease(3 * GIB)
    job = start_job(GPUKEEPER_WAIT="1s" if ending == "timeout" else "10m")
    assert not job("fits(6 * GIB)")
    job.send("fits(3 * GIB)")
    wait_until(lambda: api.events("PROCESS_WAITING"))
    if ending == "room":
        assert not api.GetProcess(name=job.name).agent.HasField("error")
        api.DeleteLease(name=lease.name)
    if ending == "cancel":
        assert "has failed" in cli(f"cancel {job.pid}")
    assert job.receive() == (ending == "room")
    wait_until(lambda: not api.waits())


def test_none_beside_a_permission_is_refused(cli, api, start_job):
    assert "none alone" in cli.fails("run --allow none,suspend -- true", 2)
    job = start_job(GPUKEEPER_ALLOW="None suspend")
    assert api.GetProcess(name=job.name).agent.allowed == []


def test_a_bad_wait_is_named(start_job):
    job = start_job(GPUKEEPER_WAIT="10")
    job.may_log = True
    assert not job("fits(6 * GIB)")
    wait_until(lambda: "GPUKEEPER_WAIT is ignored" in job.errors())


def test_of_two_that_wait_for_each_other_the_last_fails(api, start_job):
    first, last = (start_job(with_data(GIB), GPUKEEPER_WAIT="10m") for _ in range(2))
    first.send("fits(3 * GIB)")
    wait_until(api.waits)
    assert not last("fits(3 * GIB)")
    last.finish()
    assert first.receive()


def test_room_that_is_made_for_one_job_goes_to_no_other(api, machine, start_job):
    idle = start_job(f"{with_data(GIB)}; cache(2 * GIB)", GPUKEEPER_ALLOW=BOTH)
    waiter, rival = start_job(GPUKEEPER_ALLOW=BOTH), start_job()
    await_idle(api, idle)
    machine.fault(0, "checkpoint-stalls")
    waiter.send("holds(filled(3 * GIB + 256 * MIB))")
    wait_until(lambda: machine.gpus()[0].free_bytes > 2 * GIB)
    rival.send("fits(GIB)")
    assert not rival.answers_within(0.5)
    assert api.available() == 0
    machine.fault(0, "none")
    assert (waiter.receive(), rival.receive()) == (True, False)


def test_a_restore_that_is_stuck_does_not_hold_up_other_waits(api, machine, start_job, sleeper):
    other = start_job()
    api.DeleteLease(name=sleeper.borrower.name)
    machine.fault(0, "checkpoint-stalls")
    sleeper.send("holds(data)")
    wait_until(lambda: api.job_state(sleeper) == "RESUMING")
    assert not other("fits(4 * GIB)")
    machine.fault(0, "none")
    assert sleeper.receive()


def test_a_job_with_gpu_work_is_not_idle(api, machine, start_job):
    job = start_job(with_data(3 * GIB), GPUKEEPER_ALLOW=BOTH)
    await_idle(api, job)
    machine.fault(0, "kernels-wait")
    waiting = api.lease(3 * GIB, holder_allows_suspend=True, queue=True)
    assert (len(api.queue()), api.job_history()) == (1, [])
    machine.fault(0, "none")
    assert steps_of(api.granted(waiting)) == [("SUSPEND", job.pid)]


def test_one_that_cannot_sleep_stays_awake_and_says_why(api, start_job):
    job = start_job(f"{with_data(3 * GIB)}; managed(MIB)", GPUKEEPER_ALLOW=BOTH)
    other = start_job(GPUKEEPER_ALLOW=BOTH)
    await_idle(api, job)
    assert other("fits(2 * GIB), fits(2 * GIB)") == [False, False]
    (event,) = api.events("PROCESS_STAYS_AWAKE")
    assert "managed memory" in event.message


def test_a_suspension_that_fails_once_is_tried_again(api, machine, start_job):
    start_job(with_data(3 * GIB), GPUKEEPER_ALLOW=BOTH)
    other = start_job(GPUKEEPER_ALLOW=BOTH)
    machine.fault(0, "checkpoint-fails")
    other.send("fits(2 * GIB)")
    wait_until(lambda: api.events("PROCESS_STAYS_AWAKE"))
    machine.fault(0, "none")
    assert other.receive()


def test_one_that_the_host_cannot_take_stays_awake(simulate, start_daemon):
    machine = simulate("--gpus=1", "--memory=8192GiB")
    daemon = start_daemon(machine, *FLAGS).once_ready()
    with Job(machine, daemon.agent_socket, GPUKEEPER_ALLOW=BOTH) as job:
        job(with_data(8000 * GIB))
        await_idle(daemon.admin, job)
        with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="of host memory"):
            daemon.admin.lease(200 * GIB, holder_allows_suspend=True)


def test_without_a_daemon_an_allocation_gets_the_drivers_answer(api, daemon, start_job):
    start_job(with_data(3 * GIB))
    job = start_job(GPUKEEPER_WAIT="10m")
    job.send("fits(3 * GIB)")
    wait_until(api.waits)
    daemon.kill()
    assert job.answers_within(15)
    assert job.receive() is False


def test_a_sleeper_wakes_when_the_daemon_is_back(api, daemon, machine, start_daemon, sleeper):
    api.DeleteLease(name=sleeper.borrower.name)
    daemon.kill()
    sleeper.send("holds(data)")
    start_daemon(machine, *FLAGS, folder=daemon.folder)
    assert sleeper.receive()


def test_a_loan_outlasts_a_restart_and_comes_back_unasked(
    api, daemon, machine, start_daemon, start_job
):
    lease = api.lease(4 * GIB)
    lender = start_job(GPUKEEPER_LEASE=lease.token, GPUKEEPER_ALLOW="reclaim")
    await_idle(api, lender)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="holder that allows suspend"):
        api.lease(3 * GIB)
    borrower = api.lease(3 * GIB, priority=1)
    daemon.kill()
    daemon = start_daemon(machine, *FLAGS, folder=daemon.folder)
    assert daemon.metric("lease_lent_bytes") == [2 * GIB]
    wait_until(lambda: daemon.admin.GetLease(name=borrower.name).held_bytes > 2 * GIB)
    daemon.admin.DeleteLease(name=borrower.name)
    wait_until(lambda: daemon.admin.GetLease(name=lease.name).held_bytes > 3 * GIB)


@pytest.mark.parametrize("leased", [False, True])
def test_a_lender_that_allocates_just_after_a_restart_gets_its_memory(
    api, daemon, machine, start_daemon, start_job, leased
):
    token = api.lease(4 * GIB).token if leased else ""
    lender = start_job(f"{START}; cache(3 * GIB)", GPUKEEPER_LEASE=token, GPUKEEPER_ALLOW=BOTH)
    await_idle(api, lender)
    borrower = start_job(with_data(2 * GIB), GPUKEEPER_ALLOW=BOTH)
    daemon.kill()
    start_daemon(machine, *FLAGS, folder=daemon.folder)
    assert lender("fits(2 * GIB + 512 * MIB)")
    assert borrower("holds(data)")


def test_a_lender_takes_its_loan_back_to_allocate_beyond_its_lease(api, start_job):
    token = api.lease(3 * GIB, limit=5 * GIB).token
    lender = start_job(GPUKEEPER_LEASE=token, GPUKEEPER_ALLOW="reclaim")
    await_idle(api, lender)
    borrower = start_job(with_data(3 * GIB) + BUSY, GPUKEEPER_ALLOW="suspend")
    assert lender("fits(3 * GIB)")
    assert borrower("loop.stop(); holds(data)")


def test_a_lease_grows_into_an_idle_cache(api, start_job):
    idle = start_job(f"{START}; cache(3 * GIB)", GPUKEEPER_ALLOW="reclaim")
    lease = api.lease(GIB)
    await_idle(api, idle)
    api.UpdateLease(name=lease.name, size_bytes=3 * GIB, validate_only=True)
    assert not api.loans()
    assert api.UpdateLease(name=lease.name, size_bytes=3 * GIB).held_bytes == 3 * GIB


def test_an_urgent_job_displaces_a_busy_one_which_then_goes_on(api, start_job):
    busy = start_job(with_data(3 * GIB) + BUSY, GPUKEEPER_ALLOW=BOTH)
    lease = api.lease(GIB, limit=4 * GIB, priority=1)
    urgent = start_job(with_data(3 * GIB), GPUKEEPER_LEASE=lease.token, GPUKEEPER_ALLOW=BOTH)
    assert "its priority is lower" in api.loans()[0]
    await_idle(api, urgent)
    wait_until(lambda: api.waits() == [("WAKE", busy.pid)])
    urgent.finish()
    assert busy("loop.stop(); holds(data)")


def test_run_borrows_for_a_command_that_allows_suspend(api, cli, start_job):
    idle = start_job(with_data(3 * GIB), GPUKEEPER_ALLOW=BOTH)
    await_idle(api, idle)
    assert b"allows suspend" in cli.run("run --memory 3GiB -- true").stderr
    done = cli.run("run --memory 3GiB --allow suspend -- true")
    assert (done.returncode, f"suspend {idle.pid}" in done.stderr.decode()) == (0, True)
    assert idle("holds(data)")


def test_a_hold_whose_holder_never_calls_cuda_is_lent(start_daemon, machine):
    daemon = start_daemon(machine, *FLAGS, "--unclaimed_timeout=1s").once_ready()
    with users_of(machine, daemon, 2) as (ann, bob):
        shell = ann.job("pass")
        held = ann.api.lease(4 * GIB, holder={"process": shell.name})
        waiter = bob.api.granted(bob.api.lease(3 * GIB, queue=True))
        assert steps_of(waiter) == [("LEND", shell.pid)]
        shell.send(f"{with_data(3 * GIB)}; holds(data)")
        wait_until(lambda: ann.api.waits() == [("ALLOCATION", shell.pid)])
        assert ann.api.ListLeases().waits[0].owner == ann.name
        bob.api.DeleteLease(name=waiter.name)
        assert shell.receive()
        assert ann.api.GetLease(name=held.name).lent_bytes == 0


def test_jobs_that_are_kept_awake_sleep_again_only_when_that_ends(api, cli, sleeper):
    api.DeleteLease(name=sleeper.borrower.name)
    assert "is running" in cli("resume --all --keep-awake 10m")
    await_idle(api, sleeper)
    cli.fails("resume --all --keep-awake 2h", 2)

    def borrow():
        return outcome(api.lease, size=4 * GIB, holder_allows_suspend=True)

    assert borrow().reason == "OUT_OF_MEMORY"
    with refused("UNAVAILABLE", "BUSY", saying="blocked for another"):
        api.suspend(sleeper)
    cli("resume --all --keep-awake 0s")
    wait_until(lambda: not isinstance(borrow(), ApiError), 20)
    assert api.is_asleep(sleeper)


def test_a_sleeper_that_does_not_fit_ends_the_keeping_awake(api, cli, sleeper):
    cli.fails("resume --all --keep-awake 10m", 6)
    api.DeleteLease(name=sleeper.borrower.name)
    api.ResumeProcess(name=sleeper.name)
    api.suspend(sleeper)
