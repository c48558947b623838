"""A holder gets what it has leased, beside a neighbour that has no agent and takes all it can."""

import contextlib

import pytest

from support import GIB, MIB, wait_until
from support.job import START

pytestmark = pytest.mark.timeout(300)

ALLOCATING = f"{START}; from allocating import *; blocks = []"
ALL_THAT_IS_FREE = "figures()[0] // (2 * MIB) * (2 * MIB)"


@pytest.fixture
def neighbour(start_job):
    return start_job(ALLOCATING, agent=False)


@pytest.mark.parametrize("daemon_is", ["running", "killed"])
def test_a_holder_grows_frees_and_grows_again(
    daemon, api, machine, start_job, neighbour, daemon_is
):
    lease = api.lease(8 * GIB)
    neighbour("take_all(blocks)")
    holder = start_job(ALLOCATING, GPUKEEPER_LEASE=lease.token)
    if daemon_is == "killed":
        daemon.kill()
    for sizes in (["GIB"] * 4, ["20 * MIB", "3 * GIB", "2 * MIB", "700 * MIB"]):
        for size in [*sizes, ALL_THAT_IS_FREE]:
            neighbour("take_all(blocks)")
            holder(f"blocks.append(filled({size}))")
        assert machine.process_bytes()[holder.pid] >= 8 * GIB - 34 * MIB
        assert holder("all(map(holds, blocks))")
        while holder("len(blocks)"):
            holder("call('cuMemFree_v2', blocks.pop(0))")
            assert neighbour("take_all(blocks)") <= 16 * MIB


# It gives back what it has snatched after 50 ms, and then pauses for 20.
TIGHT_LOOP = """import time
take_all(blocks)
snatched, due = [], None
def snatch():
    global due
    if take_all(snatched) and not due: due = time.monotonic() + 0.05
    if due and time.monotonic() > due:
        give_back(snatched)
        due = time.sleep(0.02)
loop = Repeating(snatch)"""


def test_a_holder_starts_beside_a_tight_loop(api, start_job, neighbour, report):
    lease = api.lease(8 * GIB)
    neighbour(TIGHT_LOOP)
    for _ in range(4):
        holder = start_job(ALLOCATING, GPUKEEPER_LEASE=lease.token)
        assert holder("holds(filled(GIB))")
    neighbour("loop.stop()")
    report(
        f"4 starts beside a tight loop: {api.GetLease(name=lease.name).delayed_allocations} waits"
    )


def test_against_a_tight_loop_the_holder_never_fails(api, start_job, neighbour, report):
    lease = api.lease(8 * GIB)
    holder = start_job(ALLOCATING, GPUKEEPER_LEASE=lease.token)
    neighbour(TIGHT_LOOP)
    for _ in range(10):
        holder("for _ in range(14): blocks.append(filled(512 * MIB))")
        assert holder("all(map(holds, blocks))")
        holder("give_back(blocks)")
    neighbour("loop.stop()")
    report(
        f"against a tight loop, {api.GetLease(name=lease.name).delayed_allocations} of 140 waited"
    )


def test_a_second_process_gets_what_the_first_has_freed_or_left(api, start_job, neighbour):
    lease = api.lease(8 * GIB)
    first = start_job(f"{ALLOCATING}; blocks.append(filled(5 * GIB))", GPUKEEPER_LEASE=lease.token)
    neighbour("take_all(blocks)")
    second = start_job(ALLOCATING, GPUKEEPER_LEASE=lease.token)
    first("give_back(blocks)")
    neighbour("take_all(blocks)")
    assert second("holds(filled(6 * GIB))")
    first.finish()
    second.finish()
    wait_until(lambda: api.GetLease(name=lease.name).held_bytes >= 8 * GIB - 32 * MIB)


@pytest.mark.parametrize("leased", [False, True])
def test_a_neighbour_allocates_during_a_restore(api, machine, start_job, neighbour, report, leased):
    token = api.lease(8 * GIB).token if leased else ""
    job = start_job(
        f"{START}; data = filled(6 * GIB)", GPUKEEPER_ALLOW="suspend", GPUKEEPER_LEASE=token
    )
    size = api.suspend(job).moved_bytes
    assert neighbour(f"fits({api.available() - 64 * MIB})")
    # It strikes once all of the hold is there.
    neighbour.send(f"""import time
end, held = time.monotonic() + 20, figures()[0] - {size + 32 * MIB}
print(0, flush=True)
while figures()[0] > held and time.monotonic() < end: pass
take_all(blocks)""")
    neighbour.receive()
    # A simulated restore would otherwise take no time.
    if machine.simulated:
        machine.fault(0, "checkpoint-stalls")
    resumption = api.ResumeProcess.future(name=job.name)
    assert neighbour.receive() > 8 * GIB
    assert not resumption.done()
    if machine.simulated:
        machine.fault(0, "none")
    # If it has snatched a piece on its way from the hold to the job, the restore waits for it.
    with contextlib.suppress(AssertionError):
        wait_until(resumption.done, 5)
    report(f"a neighbour took all during a restore, which waited: {not resumption.done()}")
    neighbour("give_back(blocks)")
    resumption.result()
    assert job("holds(data)")


def test_a_job_that_only_just_fits_comes_back(api, start_job, neighbour):
    job = start_job(f"{START}; data = filled(GIB)", GPUKEEPER_ALLOW="suspend")
    neighbour("spare = filled(32 * MIB); take_all(blocks); call('cuMemFree_v2', spare)")
    api.suspend(job)
    api.ResumeProcess(name=job.name, timeout=10)
    assert job("holds(data)")
