"""Unmodified jobs lend, sleep and wake, in a room of 8 GiB."""

import pytest

from support import GIB, MIB, wait_until
from support.api import steps_of
from support.frameworks import ALLOCATORS, CASES
from support.job import START
from support.lending import BOTH, BUSY, FLAGS, await_idle, with_data

# The driver's samples of GPU work lag, and until they show none a job could lose its turn.
WITH_LONG_TURNS = pytest.mark.parametrize(
    "daemon", [["--time_slice=1m"]], indirect=True, ids=["long"]
)


@pytest.fixture
def daemon(start_daemon, machine, request):
    return start_daemon(machine, *FLAGS, *getattr(request, "param", ())).once_ready()


@pytest.fixture
def room(api):
    return api.leave_available(8 * GIB)


def test_an_allocation_takes_an_idle_cache_and_the_lender_waits_for_it(api, room, start_job):
    lender = start_job(f"{with_data(MIB)}; cache(5 * GIB)", GPUKEEPER_ALLOW="reclaim")
    borrower = start_job()
    await_idle(api, lender)
    assert not start_job(agent=False)("fits(4 * GIB)")
    borrower("block = filled(4 * GIB)")
    (event,) = api.events("MEMORY_LENT")
    assert (event.loan.lender, event.loan.borrower) == tuple(map(api.full_name, (lender, borrower)))
    assert "from its caches, because it was idle" in event.message

    lender.send("cache(5 * GIB); holds(data)")
    wait_until(lambda: api.waits() == [("ALLOCATION", lender.pid)])
    borrower("call('cuMemFree_v2', block)")
    assert lender.receive()


def test_sleepers_wake_on_use_and_the_longest_idle_makes_room(api, room, start_job):
    jobs = []
    for _ in range(3):
        jobs.append(start_job(with_data(3 * GIB - 100 * MIB), GPUKEEPER_ALLOW=BOTH))
        await_idle(api, *jobs)
    for turn in range(4):
        assert [api.is_asleep(job) for job in jobs] == [i == turn % 3 for i in range(3)]
        assert jobs[turn % 3]("holds(data)")
        await_idle(api, *jobs)
    assert len(api.events("MEMORY_RETURNED")) == 4


def test_a_job_that_is_only_starting_gets_room(api, room, start_job):
    full = f"{with_data(GIB)}; from allocating import *; take_all([])"
    idle = start_job(START, GPUKEEPER_ALLOW=BOTH)
    idle(full)
    await_idle(api, idle)
    assert start_job(with_data(MIB), GPUKEEPER_ALLOW=BOTH)("holds(data)")
    assert api.is_asleep(idle)
    assert idle("holds(data)")


def test_a_lease_lends_its_unused_part_and_gets_it_back(api, room, start_job):
    first = api.lease(7 * GIB)
    lender = start_job(with_data(GIB), GPUKEEPER_LEASE=first.token, GPUKEEPER_ALLOW="reclaim")
    await_idle(api, lender)
    second = api.lease(5 * GIB, holder_allows_suspend=True)
    assert steps_of(second) == [("LEND", lender.pid)]
    borrower = start_job(
        with_data(4 * GIB) + BUSY, GPUKEEPER_LEASE=second.token, GPUKEEPER_ALLOW=BOTH
    )
    assert 4 * GIB <= api.GetLease(name=first.name).lent_bytes <= 4 * GIB + 512 * MIB
    assert lender("holds(filled(5 * GIB)) and holds(data)")
    assert api.GetLease(name=first.name).lent_bytes == 0
    assert "its turn was over" in api.loans()[-1]
    lender.finish()
    api.DeleteLease(name=first.name)
    assert borrower("loop.stop(); holds(data)")


@pytest.mark.parametrize("leased", [False, True])
def test_a_job_can_be_suspended_on_a_full_gpu_again_and_again(api, start_job, leased):
    token = api.lease(2 * GIB).token if leased else ""
    job = start_job(with_data(GIB), GPUKEEPER_ALLOW="suspend", GPUKEEPER_LEASE=token)
    neighbour = start_job(f"{START}; from allocating import *; blocks = []", agent=False)
    for _ in range(2):
        neighbour("take_all(blocks)")
        api.suspend(job)
        neighbour("give_back(blocks)")
        api.ResumeProcess(name=job.name)
    assert job("holds(data)")


def test_busy_jobs_take_turns(api, room, start_job):
    jobs = [start_job(with_data(5 * GIB) + BUSY, GPUKEEPER_ALLOW="suspend") for _ in range(2)]
    wait_until(lambda: len(api.loans()) >= 2, 120)
    givers = [event.loan.lender for event in api.events("MEMORY_LENT")]
    assert givers[:2] == [api.full_name(job) for job in jobs]
    for job in jobs:
        assert job("loop.stop(); holds(data)")
        job.finish()


TRAINER = f"""{START}; import time
cache(MIB)
def step():
    blocks = [get('cuMemAllocAsync', 44 * MIB, None) for _ in range(30)]
    for block in blocks: call('cuMemFreeAsync', block, None)
    call('cuStreamSynchronize', None)
    time.sleep(0.02)
for _ in range(70): data = filled(44 * MIB); time.sleep(0.003)
step()
"""


def test_two_that_grow_in_small_steps_and_refill_their_caches_both_finish(api, room, start_job):
    first = start_job(TRAINER, GPUKEEPER_ALLOW=BOTH)
    first.send("for _ in range(250): step()\nholds(data)")
    second = start_job(TRAINER, GPUKEEPER_ALLOW=BOTH)
    assert second("for _ in range(150): step()\nholds(data)")
    second.finish()
    assert first.receive()
    assert "its turn was over" in api.loans()[0]


def test_a_job_with_work_on_the_gpu_is_not_idle(api, machine, room, start_with):
    job = start_with(
        "torch", "import torch; x = torch.ones(GIB, device='cuda')", GPUKEEPER_ALLOW=BOTH
    )
    job("torch.cuda._sleep(8 * 10**9)")
    await_idle(api, job)
    # A lease takes no turn, so only idleness could give it the room.
    waiting = api.lease(4 * GIB, holder_allows_suspend=True, queue=True)
    assert (api.queue(), api.loans()) == ([waiting.name.removeprefix("leases/")], [])
    api.granted(waiting)
    assert api.is_asleep(job)
    api.DeleteLease(name=waiting.name)
    assert job("float(x[-1])") == 1


@WITH_LONG_TURNS
def test_a_job_is_idle_beside_a_busy_one(api, start_with):
    api.leave_available(12 * GIB)
    lender = start_with("cupy", CASES["cupy"][1], GPUKEEPER_ALLOW="reclaim")
    busy = "import cupy, driver; x = cupy.ones(MIB * 32); step = lambda: float((x * 2).sum())"
    borrower = start_with("cupy", f"{busy}; loop = driver.Repeating(step)")
    fitted = []
    for _ in range(6):
        lender("fill()")
        await_idle(api, lender)
        fitted.append(borrower("driver.start(); driver.fits(7 * GIB)"))
    borrower("loop.stop()")
    assert fitted == [True] * 6


@pytest.mark.parametrize("case", CASES)
def test_a_cache_is_lent_on_a_gpu_that_is_quite_full(api, start_with, start_job, case):
    module, code, variables, _ = CASES[case]
    job = start_with(module, code, GPUKEEPER_ALLOW="reclaim", **variables)
    job("fill()")
    other = start_job()
    start_job(f"{START}; from allocating import *; take_all([])", agent=False)
    await_idle(api, job)
    assert other("fits(7 * GIB)")


@WITH_LONG_TURNS
@pytest.mark.parametrize("case", CASES)
def test_a_framework_lends_its_cache_sleeps_and_goes_on(api, start_with, start_job, case):
    module, code, variables, _ = CASES[case]
    api.leave_available(12 * GIB)
    job = start_with(module, code, GPUKEEPER_ALLOW=BOTH, **variables)
    job("fill()")
    other = start_job(GPUKEEPER_ALLOW=BOTH)
    for size, sleeps in ((7 * GIB, False), (4 * GIB - 512 * MIB, True)):
        await_idle(api, job)
        other(f"data = filled({size})")
        assert api.is_asleep(job) == sleeps, " ".join(e.message for e in api.events())
    assert job("fill(); int(live.min()), int(live.max())") == [7, 7]
    job.finish()
    assert other("holds(data)")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch_starts_on_a_full_gpu_and_probes_without_waiting(
    api, room, start_with, start_job, allocator
):
    idle = start_job(f"{START}; from allocating import *; take_all([])", GPUKEEPER_ALLOW=BOTH)
    await_idle(api, idle)
    code = "import torch; x = torch.ones(GIB, device='cuda')"
    job = start_with("torch", code, GPUKEEPER_ALLOW=BOTH, **ALLOCATORS[allocator])
    probe = """
try: failed = torch.empty(4 * GIB, device='cuda') is None
except torch.OutOfMemoryError: failed = True
failed, float(x[-1])"""
    assert job(probe) == [True, 1]
    assert not api.events("PROCESS_WAITING")
    job.finish()
    assert idle("free_bytes() < GIB")
