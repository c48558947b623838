"""The gate and the holds, through faults, restarts and resizes."""

import signal
from pathlib import Path

import pytest

from support import GIB, MIB, wait_until
from support.api import refused
from support.job import START, Job

ALLOCATING = f"{START}; from allocating import *; blocks = []"
NO_LIMIT = 2**64 - 1


def held(api, lease):
    return api.GetLease(name=lease.name).held_bytes


def is_whole(api, lease):
    shown = api.GetLease(name=lease.name)
    return shown.size_bytes - 2 * MIB < shown.used_bytes + shown.held_bytes <= shown.size_bytes


def test_a_refusal_is_counted_and_announced(daemon, api, cli, start_job):
    lease = api.lease(2 * GIB, lease_id="train")
    assert start_job(GPUKEEPER_LEASE=lease.token)("fits(2 * GIB), fits(3 * GIB)") == [False, False]
    assert wait_until(lambda: api.events("LIMIT_REACHED"))[0].lease.name == lease.name
    assert daemon.metric("lease_refused_allocations_total", lease="train") == [2]
    assert daemon.metric("lease_enforced", lease="train") == [1]
    wait_until(lambda: is_whole(api, lease))
    assert "(lease train)" in cli("processes")
    assert api.ListProcesses(device="devices/0").devices[0].unattributed_bytes < 2 * MIB


def test_a_holder_waits_for_memory_that_was_taken_and_the_taker_is_named(api, machine, start_job):
    token = (lease := api.lease(6 * GIB)).token
    holder = start_job(ALLOCATING, GPUKEEPER_LEASE=token)
    taker = start_job(ALLOCATING, agent=False)
    sibling = start_job(f"{START}; filled(4 * GIB)", GPUKEEPER_LEASE=token)
    with machine.stopped(holder.pid):
        sibling.kill()
        taker("take_all(blocks)")
    assert holder("fits(2 * MIB), fits(512 * MIB)") == [True, True]
    holder.send("holds(filled(4 * GIB))")
    (event,) = wait_until(lambda: api.events("LEASE_MEMORY_TAKEN"))
    assert f"Process {taker.pid} has taken it" in event.message
    taker("give_back(blocks)")
    assert holder.receive()
    assert api.GetLease(name=lease.name).delayed_allocations == 1


def test_a_job_does_not_fail_against_the_hold_of_a_stalled_daemon(daemon, api, start_job):
    job = start_job("from driver import *")
    api.lease(9 * GIB, holder={"process": job.name})
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        job("start()")
        job.send("fits(8 * GIB), fits(9 * GIB)")
        assert not job.answers_within(0.5)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert job.receive() == [True, False]


def test_a_holder_gets_its_hold_without_a_connection(daemon, api, machine, new_folder):
    """As a user's 257th does, whose connection the daemon closes."""
    folder = new_folder()
    (folder / "lease.sock").symlink_to(daemon.agent_socket.with_name("lease.sock"))
    (folder / "agent.sock").symlink_to(daemon.socket)
    lease = api.lease(9 * GIB)
    with Job(machine, folder / "agent.sock", GPUKEEPER_LEASE=lease.token) as job:
        assert job(f"{START}; fits(8 * GIB), fits(9 * GIB)") == [True, False]
        api.DeleteLease(name=lease.name)
        wait_until(lambda: machine.used_bytes() < GIB)


def test_a_restart_keeps_the_hold_the_limit_and_every_lease(
    daemon, start_daemon, machine, start_job
):
    claimed, waiting = daemon.admin.lease(6 * GIB), daemon.admin.lease(4 * GIB)
    holder = start_job(GPUKEEPER_LEASE=claimed.token)
    with machine.stopped(holder.pid):
        daemon.kill()
        api = start_daemon(machine, folder=daemon.folder).admin
        wait_until(lambda: not api.GetLease(name=waiting.name).HasField("error"))
        assert "has not reported" in api.GetLease(name=claimed.name).unenforced_reason
        api.DeleteLease(name=waiting.name)
        assert api.available() == 4 * GIB
    wait_until(lambda: is_whole(api, claimed))
    sibling = start_job(GPUKEEPER_LEASE=claimed.token)
    assert sibling("filled(4 * GIB); fits(GIB)") is False
    assert not holder("fits(GIB)")


def test_the_end_of_a_lease_frees_its_hold_and_lifts_its_limit(api, machine, start_job):
    lease = api.lease(4 * GIB)
    job = start_job(GPUKEEPER_LEASE=lease.token)
    api.DeleteLease(name=lease.name)
    assert machine.used_bytes() == machine.process_bytes()[job.pid] < GIB
    assert job("fits(9 * GIB)")


def test_a_lease_for_a_running_job_is_enforced_at_once(api, job):
    lease = api.lease(4 * GIB, holder={"process": job.name})
    assert is_whole(api, lease)
    assert job("fits(3 * GIB), fits(4 * GIB)") == [True, False]


def test_a_lease_below_what_a_running_job_uses_is_refused(api, job):
    job("filled(3 * GIB)")
    with refused("FAILED_PRECONDITION", "IN_USE", saying="already uses 3.5"):
        api.lease(2 * GIB, holder={"process": job.name})
    assert job("fits(GIB)")
    api.lease(2 * GIB, limit=NO_LIMIT, holder={"process": job.name})


def test_a_token_is_read_in_either_case_and_an_unknown_one_is_logged(daemon, api, start_job):
    assert not start_job(GPUKEEPER_LEASE=api.lease(GIB).token.upper())("fits(GIB)")
    lost = start_job(GPUKEEPER_LEASE="0123")
    wait_until(lambda: f"process {lost.pid} names no lease" in daemon.log())


def test_a_new_context_is_not_taken_for_managed_memory(api, start_job):
    lease = api.lease(8 * GIB)
    start_job(
        f"{START}; call('cuDevicePrimaryCtxRelease_v2', 0); start()", GPUKEEPER_LEASE=lease.token
    )
    assert api.GetLease(name=lease.name).unenforced_reason == ""


def test_a_holder_that_is_only_booked_fails_and_does_not_wait_for_ever(api, start_job):
    holder = start_job(f"{START}; managed(MIB)", GPUKEEPER_LEASE=api.lease(4 * GIB).token)
    start_job(f"{ALLOCATING}; take_all(blocks)", agent=False)
    assert not holder("fits(GIB)")


def test_a_busy_holders_booking_binds_jobs_with_the_agent(api, start_job):
    token = api.lease(8 * GIB).token
    holder = start_job(
        f"{START}; managed(MIB); loop = Repeating(lambda: fits(2 * MIB))", GPUKEEPER_LEASE=token
    )
    assert start_job()("[fits(6 * GIB) for _ in range(3)]") == [False] * 3
    holder("loop.stop()")


def test_a_job_with_the_agent_takes_nothing_of_a_hold_that_changes_hands(api, start_job):
    lease = api.lease(8 * GIB)
    holder = start_job(f"{START}; filled(2 * GIB)", GPUKEEPER_LEASE=lease.token)
    neighbour = start_job(f"{ALLOCATING}; take_all(blocks); taken = len(blocks)")
    neighbour("""def snatch():
    with contextlib.suppress(RuntimeError): blocks.append(get('cuMemAlloc_v2', 256 * MIB))
loop = Repeating(snatch)""")
    assert holder("all(fits(4 * GIB) and fits(2 * MIB) for _ in range(500))")
    holder.finish()
    wait_until(lambda: held(api, lease) > 8 * GIB - 32 * MIB)
    assert neighbour("loop.stop(); len(blocks) - taken") == 0


def test_a_resize_counts_a_suspended_holder(api, start_job):
    lease = api.lease(4 * GIB)
    job = start_job(
        f"{START}; filled(3 * GIB)", GPUKEEPER_LEASE=lease.token, GPUKEEPER_ALLOW="suspend"
    )
    api.suspend(job)
    with refused("FAILED_PRECONDITION", "IN_USE", saying="uses 3.5"):
        api.UpdateLease(name=lease.name, size_bytes=GIB)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="3 GiB short"):
        api.UpdateLease(name=lease.name, size_bytes=13 * GIB)
    api.UpdateLease(name=lease.name, size_bytes=10 * GIB)
    api.ResumeProcess(name=job.name)
    assert job("fits(6 * GIB)")


def test_a_forked_child_keeps_no_hold(api, start_job):
    job = start_job(f"{START}; import os, warnings", GPUKEEPER_LEASE=api.lease(4 * GIB).token)
    job("warnings.simplefilter('ignore'); to_parent, to_child = os.pipe(), os.pipe()")
    child = job("""
if (pid := os.fork()) == 0:
    os.write(to_parent[1], b'x'); os.read(to_child[0], 1); os._exit(0)
os.read(to_parent[0], 1); pid""")

    def files(pid):
        return sorted(str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir())

    in_parent, in_child = (" ".join(files(pid)) for pid in (job.pid, child))
    job("os.write(to_child[1], b'x'); os.wait()")
    assert ("ledger" in in_parent, "ledger" in in_child) == (True, False)
    assert in_child.count("node.state") == in_parent.count("node.state") - 1


def test_many_threads_on_two_gpus_keep_exact_accounts(api, start_job):
    leases = [api.lease(4 * GIB, gpu=gpu) for gpu in (0, 1)]
    job = start_job(GPUKEEPER_LEASE=",".join(lease.token for lease in leases))
    job("""import random, threading
def churn(seed):
    start(seed % 2)
    choose = random.Random(seed)
    for _ in range(100):
        blocks = [filled(choose.randint(1, 128) * 2 * MIB) for _ in range(3)]
        choose.shuffle(blocks)
        for block in blocks: call('cuMemFree_v2', block)
threads = [threading.Thread(target=churn, args=[seed]) for seed in range(8)]
for thread in threads: thread.start()
for thread in threads: thread.join()""")
    wait_until(lambda: all(is_whole(api, lease) and held(api, lease) > 3 * GIB for lease in leases))
    assert not api.events("PROCESS_STRAYED", "LEASE_NOT_ENFORCED", "LIMIT_REACHED")


def test_a_job_that_strays_to_another_gpu_is_named(api, start_job):
    job = start_job(f"{START}; start(1)", GPUKEEPER_LEASE=api.lease(GIB).token)
    (event,) = wait_until(lambda: api.events("PROCESS_STRAYED"))
    assert f"process {job.pid} " in event.message


def test_under_an_unknown_layout_the_lease_is_booked_and_says_so(api, machine, start_job):
    machine.fault(0, "unknown-layouts")
    lease = api.lease(9 * GIB)
    assert machine.used_bytes() == 9 * GIB
    assert start_job(GPUKEEPER_LEASE=lease.token)("fits(9 * GIB)")
    assert "only booked" in api.GetLease(name=lease.name).unenforced_reason


def test_the_gate_steps_aside_once_its_count_disagrees_with_nvml(daemon, api, machine, start_job):
    lease = api.lease(2 * GIB)
    job = start_job(GPUKEEPER_LEASE=lease.token)
    machine.fault(0, "unknown-layouts")
    job("filled(GIB)")
    machine.fault(0, "none")
    (event,) = wait_until(lambda: api.events("LEASE_NOT_ENFORCED"))
    assert "has stepped aside" in event.message
    assert daemon.metric("lease_enforced") == [0]
    wait_until(lambda: held(api, lease) == 0)
    assert job("fits(4 * GIB)")


def test_a_holder_without_the_agent_is_only_booked(api, start_job):
    lease = api.lease(8 * GIB)
    with_agent = start_job(GPUKEEPER_LEASE=lease.token)
    without = start_job("from driver import *", agent=False)
    api.ClaimLease(name=lease.name, holder={"process": without.name})
    assert f"Process {without.pid} has no agent" in api.GetLease(name=lease.name).unenforced_reason
    assert without("start(); fits(6 * GIB)")
    assert not with_agent("fits(8 * GIB)")
    without.finish()
    wait_until(lambda: is_whole(api, lease))


def test_a_resize_moves_the_limit_and_the_hold_under_a_running_job(api, cli, start_job):
    lease = api.lease(2 * GIB, lease_id="train")
    assert "has 3 GiB, limit 3 GiB" in cli("lease resize train --memory 3GiB")
    assert held(api, lease) == 3 * GIB
    job = start_job(f"{START}; data = filled(GIB)", GPUKEEPER_LEASE=lease.token)
    api.UpdateLease(name=lease.name, size_bytes=8 * GIB)
    assert (is_whole(api, lease), api.available()) == (True, 2 * GIB)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="1 GiB short"):
        api.UpdateLease(name=lease.name, size_bytes=11 * GIB)

    job("cache(4 * GIB)")
    for dry_run in (True, False):
        with refused("FAILED_PRECONDITION", "IN_USE", saying="without its caches"):
            api.UpdateLease(name=lease.name, size_bytes=GIB, validate_only=dry_run)
    api.UpdateLease(name=lease.name, size_bytes=2 * GIB, validate_only=True)
    assert api.GetLease(name=lease.name).used_bytes > 5 * GIB
    assert api.UpdateLease(name=lease.name, size_bytes=2 * GIB).limit_bytes == 2 * GIB
    assert (is_whole(api, lease), api.available()) == (True, 8 * GIB)
    assert job("holds(data), fits(GIB)") == [True, False]

    assert "limit none" in cli("lease resize train --limit none")
    assert job("fits(8 * GIB)")
    assert api.UpdateLease(name=lease.name, size_bytes=3 * GIB).limit_bytes == NO_LIMIT


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({}, "Give size_bytes"),
        ({"size_bytes": 0}, "from 1"),
        ({"limit_bytes": MIB}, "below the size"),
    ],
)
def test_a_bad_resize_is_explained(api, fields, saying):
    with refused("INVALID_ARGUMENT", saying=saying):
        api.UpdateLease(name=api.lease(GIB).name, **fields)


def test_readings_during_a_jobs_own_changes_never_let_it_take_what_is_booked(api, start_job):
    job = start_job(GPUKEEPER_LEASE=api.lease(2 * GIB, limit=6 * GIB).token)
    booked = api.lease(7 * GIB)
    api.ClaimLease(name=booked.name, holder={"process": start_job("pass", agent=False).name})
    busy = "all(fits(2 * GIB + 256 * MIB) for _ in range(200))"
    job.send(f"[({busy}, fits(3 * GIB)) for _ in range(12)]")
    # Each call makes the daemon read the GPU, and tell the agents what is booked.
    for _ in range(100_000):
        api.GetLease(name=booked.name)
        if job.answers_within(0):
            break
    assert job.receive() == [[True, False]] * 12
