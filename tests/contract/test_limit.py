"""A lease's limit, against the driver's own accounts."""

import pytest

from support import FOR_THE_DRIVER, GIB, MIB, wait_until
from support.frameworks import ALLOCATORS
from support.job import START

pytestmark = pytest.mark.timeout(300)

ALLOCATING = f"{START}; from allocating import *; data = filled(MIB)"
OUT_OF_MEMORY = 2
SIMULATED_WAYS = ["plain", "created", "default_pool", "own_pool", "stack_limit"]
# The module, its variables, and a program whose grow() keeps 512 MiB more.
TORCH = "import torch; kept = []; grow = lambda: kept.append(torch.ones(GIB // 8, device='cuda'))"
FRAMEWORKS = {f"torch-{name}": ("torch", ALLOCATORS[name], TORCH) for name in ALLOCATORS} | {
    "cupy": (
        "cupy",
        {},
        "import cupy; kept = []; grow = lambda: kept.append(cupy.ones(GIB // 16))",
    ),
    "jax": (
        "jax",
        {},
        "import jax; kept = []\n"
        "def grow(): kept.append(jax.numpy.ones(GIB // 8).block_until_ready())",
    ),
}


def agrees_with_nvml(machine, job):
    free, total = job("figures()")
    return abs(total - free - FOR_THE_DRIVER - machine.process_bytes()[job.pid]) <= 2 * MIB


@pytest.mark.parametrize(
    "way", [*SIMULATED_WAYS, "pitched", "array", "mipmapped_array", "graph_node"]
)
def test_each_way_of_allocating_stops_at_the_limit(api, machine, start_job, report, way):
    if machine.simulated and way not in SIMULATED_WAYS:
        pytest.skip("the simulator lacks this way of allocating")
    lease = api.lease(4 * GIB)
    job = start_job(ALLOCATING, GPUKEEPER_LEASE=lease.token)
    count, error = job(f"until_refused({way})")
    assert error == OUT_OF_MEMORY
    assert count >= 5
    wait_until(lambda: agrees_with_nvml(machine, job))
    used = machine.process_bytes()[job.pid]
    report(f"{way}: stopped after {count} steps, at {used // MIB} MiB of 4096")
    assert used <= job("figures()")[1] == 4 * GIB
    assert job("holds(data)")
    shown = api.GetLease(name=lease.name)
    assert (shown.refused_allocations > 0, shown.unenforced_reason) == (True, "")


@pytest.mark.parametrize("case", FRAMEWORKS)
def test_a_framework_stays_within_its_lease(api, machine, start_with, report, case):
    module, variables, code = FRAMEWORKS[case]
    lease = api.lease(8 * GIB)
    job = start_with(module, code, GPUKEEPER_LEASE=lease.token, **variables)
    error = job("""
try:
    for _ in range(20): grow()
    failure = ''
except Exception as error: failure = repr(error)
failure""")
    assert "out of memory" in error.lower().replace("_", " ")
    used, count = machine.process_bytes()[job.pid], job("len(kept)")
    report(f"{case}: {count} halves of a GiB, and {used // MIB} MiB of 8192 in all")
    assert used <= 8 * GIB
    assert count >= 10
    assert job("del kept[1:]; grow(); float(kept[1][-1]), float(kept[0][-1])") == [1, 1]
    assert api.GetLease(name=lease.name).unenforced_reason == ""


def test_two_processes_share_one_limit(api, machine, start_job):
    token = api.lease(8 * GIB).token
    first, second = (start_job(ALLOCATING, GPUKEEPER_LEASE=token) for _ in range(2))
    first("block = filled(4 * GIB)")
    assert second("until_refused(plain)")[1] == OUT_OF_MEMORY
    assert 8 * GIB - 256 * MIB <= sum(machine.process_bytes().values()) <= 8 * GIB
    assert not first("fits(512 * MIB)")
    first("call('cuMemFree_v2', block)")
    assert second("fits(4 * GIB)")
    second.finish()
    wait_until(lambda: first("fits(7 * GIB)"))


def test_a_higher_limit_takes_only_what_nobody_has_leased(api, start_job):
    job = start_job(ALLOCATING, GPUKEEPER_LEASE=api.lease(2 * GIB, limit=6 * GIB).token)
    assert job("fits(5 * GIB), fits(6 * GIB)") == [True, False]
    wait_until(lambda: api.available() > 8 * GIB)
    booked = api.lease(api.available() - GIB)
    api.ClaimLease(name=booked.name, holder={"process": start_job("pass", agent=False).name})
    assert job("fits(2 * GIB), fits(3 * GIB)") == [True, False]
    assert not start_job()("fits(GIB)")
    api.DeleteLease(name=booked.name)
    assert job("fits(5 * GIB)")


def test_managed_memory_shows_the_lease_as_not_fully_enforced(api, start_job):
    lease = api.lease(2 * GIB)
    job = start_job(GPUKEEPER_LEASE=lease.token)
    assert api.GetLease(name=lease.name).unenforced_reason == ""
    job("managed(MIB)")
    shown = api.GetLease(name=lease.name)
    assert ("managed memory" in shown.unenforced_reason, shown.held_bytes) == (True, 0)
    assert not job("fits(2 * GIB)")
