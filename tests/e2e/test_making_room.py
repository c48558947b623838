"""A lease takes the least that suffices, and gives back what it took in vain."""

import signal

import pytest

from support import GIB, MIB, wait_until
from support.api import ApiError, at_once, refused, steps_of
from support.daemon import process_state
from support.job import START


@pytest.fixture
def tenant(start_job):
    def start(live=0, cached=0, allow="reclaim,suspend", **variables):
        code = f"{START}; data = filled({live or MIB})" + (f"; cache({cached})" if cached else "")
        return start_job(code, GPUKEEPER_ALLOW=allow, **variables)

    return start


def names(api, *jobs):
    return [api.full_name(job) for job in jobs]


def begin_making_room(api, machine, job):
    """Stalls while it suspends the job for the lease "urgent"."""
    machine.fault(0, "checkpoint-stalls")
    lease = {"size_bytes": 9 * GIB, "device": "devices/0"}
    request = {"lease_id": "urgent", "lease": lease, "may_suspend": names(api, job)}
    call = api.CreateLease.future(**request)
    wait_until(lambda: machine.is_locked(job))
    return request, call


def test_nothing_is_taken_if_there_is_room_or_no_leave(api, machine, tenant):
    job = tenant(cached=4 * GIB)
    assert not api.lease(GIB, may_reclaim=True, may_suspend=names(api, job)).room_steps
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.lease(6 * GIB)
    assert machine.process_bytes()[job.pid] > 4 * GIB


def test_a_pool_is_trimmed_by_no_more_than_is_lacking(api, tenant):
    job = tenant(cached=8 * GIB)
    lease = api.lease(api.available() + GIB, may_reclaim=True, may_suspend=names(api, job))
    assert (steps_of(lease), lease.room_steps[0].freed_bytes) == ([("RECLAIM", job.pid)], GIB)
    assert api.GetProcess(name=job.name).reclaimable_bytes == 7 * GIB
    assert api.GetLease(name=lease.name).room_steps == lease.room_steps


def test_caches_are_spared_without_consent_or_within_a_lease(api, machine, tenant):
    unwilling = tenant(cached=2 * GIB, allow="")
    leased = tenant(cached=4 * GIB, GPUKEEPER_LEASE=api.lease(4 * GIB, limit=6 * GIB).token)
    wait_until(lambda: machine.process_bytes()[leased.pid] < 4 * GIB + 600 * MIB)
    before = machine.process_bytes()
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="nothing was touched"):
        api.lease(api.available() + GIB, may_reclaim=True, may_suspend=names(api, unwilling))
    assert machine.process_bytes() == before
    lease = api.lease(api.available() + 512 * MIB, may_reclaim=True)
    assert steps_of(lease) == [("RECLAIM", leased.pid)]
    assert machine.process_bytes()[leased.pid] >= 4 * GIB


def test_the_fewest_are_suspended_and_they_return_when_the_lease_ends(api, tenant):
    unwilling, small, large = tenant(GIB, allow=""), tenant(GIB), tenant(4 * GIB)
    size = api.available() + 3 * GIB
    lease = api.lease(size, may_suspend=names(api, unwilling, small, large))
    assert steps_of(lease) == [("SUSPEND", large.pid)]
    assert api.GetProcess(name=large.name).suspension.lease == lease.name
    assert small("holds(data)")
    api.DeleteLease(name=lease.name)
    assert large("holds(data)")


def test_a_refusal_says_who_was_passed_over(api, tenant):
    job = tenant(4 * GIB)
    job("managed(MIB)")
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="has managed memory"):
        api.lease(8 * GIB, may_suspend=names(api, job))


def test_a_gpu_that_needs_no_suspension_is_preferred(api, tenant):
    api.lease(9 * GIB, gpu=2)
    working = tenant(4 * GIB)
    caching = tenant(cached=8 * GIB, CUDA_VISIBLE_DEVICES="1")
    lease = api.lease(8 * GIB, gpu=None, may_reclaim=True, may_suspend=names(api, working))
    assert steps_of(lease) == [("RECLAIM", caching.pid)]


def test_rivals_do_not_make_room_for_each_other(api, tenant):
    job = tenant(cached=9 * GIB)
    lease = {"size_bytes": 4 * GIB, "device": "devices/0"}
    outcomes = at_once(api.CreateLease, [{"lease": lease, "may_reclaim": True}] * 6)
    assert sum(not isinstance(result, ApiError) for result in outcomes) == 2
    assert api.available() < 32 * MIB
    assert job("holds(data)")


def test_a_lapsed_lease_fails_if_its_holder_ends_and_the_room_is_gone(api, tenant):
    lapsed = api.lease(6 * GIB)
    job = tenant(GPUKEEPER_LEASE=lapsed.token)
    api.lease(6 * GIB, may_suspend=names(api, job))
    job.kill()
    wait_until(lambda: api.lease_state(lapsed) == "FAILED")
    assert api.available() == 4 * GIB


@pytest.mark.parametrize("seen", [False, True], ids=["unseen", "seen"])
def test_it_fails_too_if_the_daemon_restarts_as_the_holder_ends(
    daemon, start_daemon, machine, tenant, seen
):
    api = daemon.admin
    lapsed = api.lease(6 * GIB)
    job = tenant(GPUKEEPER_LEASE=lapsed.token)
    tenant(GPUKEEPER_LEASE=api.lease(6 * GIB, may_suspend=names(api, job)).token)
    if seen:
        job.kill()
        wait_until(lambda: "ended while suspended" in daemon.log())
    daemon.kill()
    job.kill()
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    wait_until(lambda: api.lease_state(lapsed) == "FAILED")
    wait_until(lambda: api.available() == 4 * GIB)


def test_a_lease_for_a_suspended_job_keeps_room_for_its_return(api, tenant):
    job = tenant(GIB)
    api.suspend(job)
    api.lease(8 * GIB, holder={"process": job.name})
    assert api.available() == 2 * GIB
    api.ResumeProcess(name=job.name)
    assert api.available() == 2 * GIB


def test_a_pending_lease_keeps_its_victims_way_back(api, machine, tenant):
    job = tenant(7 * GIB)
    machine.fault(0, "checkpoint-stalls")
    lease = {"size_bytes": 3 * GIB}
    call = api.BatchCreateLeases.future(lease=lease, count=3, may_suspend=names(api, job))
    wait_until(lambda: machine.is_locked(job))
    size = api.GetProcess(name=job.name).suspension.size_bytes
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY") as refusal:
        api.lease(GIB)
    free = machine.gpus()[0].free_bytes
    assert int(refusal.value.metadata["shortfall_bytes"]) == GIB + size - free
    machine.fault(0, "none")
    api.DeleteLease(name=call.result().leases[0].name)
    assert job("holds(data)")


def test_the_room_being_made_goes_to_nobody_else(api, machine, tenant):
    job = tenant(4 * GIB)
    _, call = begin_making_room(api, machine, job)
    assert api.lease_state(api.GetLease(name="leases/urgent")) == "PENDING"
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.lease(2 * GIB)
    machine.fault(0, "none")
    api.DeleteLease(name=call.result().name)
    assert job("holds(data)")


@pytest.mark.parametrize("mishap", ["intruder", "cordon", "deletion"])
def test_a_lease_that_fails_after_all_resumes_whom_it_suspended(api, machine, tenant, mishap):
    job = tenant(4 * GIB)
    _, call = begin_making_room(api, machine, job)
    if mishap == "intruder":
        tenant(2 * GIB, agent=False)
    elif mishap == "cordon":
        api.CordonDevice(name="devices/0")
    else:
        api.DeleteLease(name="leases/urgent")
    machine.fault(0, "none")
    assert call.exception()
    assert job("holds(data)")
    states = [api.lease_state(lease) for lease in api.ListLeases().leases]
    assert states == ([] if mishap == "deletion" else ["FAILED"])
    assert machine.used_bytes() == sum(machine.process_bytes().values())


def test_a_crash_while_making_room_is_undone_and_a_repeat_starts_over(
    daemon, start_daemon, machine, tenant
):
    job = tenant(4 * GIB)
    request, _ = begin_making_room(daemon.admin, machine, job)
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    machine.fault(0, "none")
    assert "restarted" in api.GetLease(name="leases/urgent").error.message
    assert job("holds(data)")
    wait_until(lambda: api.job_state(job) == "RUNNING")
    wait_until(lambda: api.GetProcess(name=job.name).HasField("agent"))
    assert steps_of(api.CreateLease(**request)) == [("SUSPEND", job.pid)]
    api.DeleteLease(name="leases/urgent")
    assert job("holds(data)")


def test_a_lease_that_is_making_room_does_not_displace_one_being_held_again(
    daemon, start_daemon, machine, tenant
):
    job = tenant(4 * GIB)
    older = daemon.admin.lease(512 * MIB)
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    wait_until(lambda: api.GetProcess(name=job.name).HasField("agent"))
    _, call = begin_making_room(api, machine, job)
    wait_until(lambda: api.GetLease(name=older.name).error.reason != "BUSY")
    state = api.lease_state(older)
    machine.fault(0, "none")
    api.DeleteLease(name=call.result().name)
    assert (state, job("holds(data)")) == ("HELD", True)


def test_a_donor_that_is_stopped_in_mid_call_holds_up_no_lease(api, package, tenant):
    stopping, willing = tenant(), tenant(cached=6 * GIB)
    stopping(f"""
import ctypes, os, signal
def stop(*_): return os.kill(os.getpid(), signal.SIGSTOP) or 0
callback = ctypes.CFUNCTYPE(c_uint64, ctypes.c_void_p, c_int, c_int)(stop)
ctypes.CDLL("{package.agent}").gpukeeper_agent_register_callback(b"stop", callback, None)
""")
    try:
        lease = api.lease(6 * GIB, may_reclaim=True, timeout=20)
        assert process_state(stopping.pid) == "T"
    finally:
        stopping.process.send_signal(signal.SIGCONT)
    assert steps_of(lease) == [("RECLAIM", willing.pid)]
