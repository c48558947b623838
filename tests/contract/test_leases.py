"""Leases against the driver's own accounts. Every allocation here is a plain one."""

import pytest

from support import GIB, MIB, wait_until
from support.api import refused, steps_of
from support.job import JOBS, START, python_command
from support.machine import output_of

# Each gives keep(size), cache(size) and intact().
PROGRAMS = {
    "driver": f"""{START}
kept = []
def keep(size): kept.append(filled(size))
def intact(): return all(map(holds, kept))
""",
    "torch": """
import torch
kept = [torch.full((1,), 7, dtype=torch.uint8, device="cuda")]
def keep(size): kept.append(torch.full((size,), 7, dtype=torch.uint8, device="cuda"))
def cache(size): torch.empty(size, dtype=torch.uint8, device="cuda")
def intact(): return all(bool(part.min() == 7 == part.max()) for part in kept)
assert intact()
""",
}


@pytest.fixture(params=PROGRAMS)
def start_program(request, start_job, start_with):
    def start(**variables):
        if request.param == "driver":
            return start_job(PROGRAMS["driver"], **variables)
        return start_with(request.param, PROGRAMS[request.param], **variables)

    return start


def test_a_neighbour_cannot_allocate_held_memory_and_the_holder_can(
    api, machine, start_job, start_program
):
    neighbour = start_job(agent=False)
    size = api.available() - GIB
    assert neighbour(f"fits({size})")
    lease = api.lease(size)
    assert machine.context_pids() == {neighbour.pid}
    assert not neighbour("fits(2 * GIB)")
    assert neighbour("fits(512 * MIB)")

    holder = start_program(GPUKEEPER_LEASE=lease.token)
    holder(f"keep({size - 2 * GIB})")
    assert holder("intact()")
    claimed = api.GetLease(name=lease.name)
    assert (api.lease_state(lease), claimed.processes) == ("CLAIMED", [api.full_name(holder)])

    # Both figures include a part of the hold, until the agent has put that back.
    def error_bytes():
        return api.GetLease(name=lease.name).used_bytes - machine.process_bytes()[holder.pid]

    wait_until(lambda: abs(error_bytes()) <= 2 * MIB)
    assert api.available() == pytest.approx(GIB, abs=64 * MIB)


def test_all_that_is_available_can_be_leased_and_comes_back(api, start_job):
    neighbour = start_job(agent=False)
    available = api.available()
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY") as refusal:
        api.lease(available + GIB)
    assert refusal.value.metadata == {
        "available_bytes": f"{available}",
        "shortfall_bytes": f"{GIB}",
    }
    lease = api.lease(available)
    assert api.available() == 0
    assert not neighbour("fits(64 * MIB)")
    api.DeleteLease(name=lease.name)
    assert neighbour(f"fits({available - 64 * MIB})")


def test_a_hold_is_taken_again_after_a_crash(daemon, start_daemon, machine, start_job):
    neighbour = start_job(agent=False)
    lease = daemon.admin.lease(daemon.admin.available() - GIB)
    daemon.kill()
    wait_until(lambda: neighbour("fits(2 * GIB)"))
    api = start_daemon(machine, folder=daemon.folder).admin
    wait_until(lambda: not api.GetLease(name=lease.name).HasField("error"))
    assert api.lease_state(lease) == "HELD"
    assert not neighbour("fits(2 * GIB)")


def test_one_call_makes_room_from_a_cache_and_live_data(api, start_program, report):
    working = start_program(GPUKEEPER_ALLOW="suspend")
    working("keep(4 * GIB)")
    caching = start_program(GPUKEEPER_ALLOW="reclaim")
    caching("keep(GIB)")
    cached = (api.available() - 128 * MIB) // (32 * MIB) * (32 * MIB)
    caching(f"cache({cached})")
    assert api.available() < 256 * MIB

    size = cached + 3 * GIB
    wish = {"may_reclaim": True, "may_suspend": [api.full_name(working)]}
    expected = [("RECLAIM", caching.pid), ("SUSPEND", working.pid)]
    assert steps_of(api.lease(size, validate_only=True, **wish)) == expected
    assert api.available() < 256 * MIB
    lease = api.lease(size, **wish)
    assert steps_of(lease) == expected
    report(f"room for {size // MIB} MiB: {[s.freed_bytes // MIB for s in lease.room_steps]} MiB")

    urgent = start_program(GPUKEEPER_LEASE=lease.token)
    urgent(f"keep({size - GIB})")
    assert urgent("intact()")
    assert api.job_state(working) == "SUSPENDED"
    urgent.finish()
    api.DeleteLease(name=lease.name)
    wait_until(lambda: api.job_state(working) == "RUNNING", 60)
    for job in (working, caching):
        assert job("keep(GIB); intact()")


def test_run_gives_its_command_the_leased_memory(api, daemon, machine, package):
    size = api.available() - GIB
    code = f"import sys; sys.path[:0] = ['{JOBS}']; {START}; print(holds(filled({size - GIB})))"
    run = [package.cli, "-s", daemon.socket, "run", f"--memory={size}", "--gpu=0", "--"]
    job = python_command(package, "-B", "-c", code)
    assert output_of(machine.command(*run, *job)) == "True\n"
    assert not api.ListLeases().leases
