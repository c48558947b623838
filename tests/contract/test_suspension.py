"""Suspensions that succeed, and refusals. Steps that fail are provoked only on the simulator."""

import os
from pathlib import Path

import pytest

from support import GIB, MIB, wait_until
from support.api import refused
from support.daemon import resume_all
from support.isolation import in_own_pid_namespace
from support.job import START
from support.pod import (
    has_just_the_charts_capabilities,
    with_the_charts_capabilities,
    workload_as_in_a_pod,
)


@pytest.fixture
def job(start_job):
    return start_job(f"{START}; data = filled(GIB); cache(2 * GIB)", GPUKEEPER_ALLOW="suspend")


def test_a_job_leaves_the_gpu_without_its_cache_and_comes_back_intact(api, machine, job):
    used = machine.process_bytes()[job.pid]
    estimate = api.suspend(job, validate_only=True)
    assert machine.process_bytes()[job.pid] == used
    done = api.suspend(job)
    assert done.released_bytes == estimate.released_bytes == 2 * GIB
    assert done.moved_bytes == pytest.approx(used - 2 * GIB, abs=8 * MIB)
    assert not machine.process_bytes().get(job.pid)
    (listed,) = api.ListProcesses().processes
    assert (listed.pid, listed.suspension.size_bytes) == (job.pid, done.moved_bytes)

    job.send("holds(data)")
    assert not api.ResumeProcess(name=job.name).process.HasField("suspension")
    assert job.receive()
    assert api.job_history() == ["SUSPENDING", "SUSPENDED", "RESUMING", "RUNNING"]
    assert "gpukeeper-suspended" not in Path(f"/proc/{job.pid}/maps").read_text()


def test_a_resume_into_a_full_gpu_is_refused_and_succeeds_later(api, job, start_job):
    size = api.suspend(job).moved_bytes
    neighbour = start_job(agent=False)
    neighbour(f"block = filled({api.available() - size + 64 * MIB})")
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="stays suspended") as refusal:
        api.ResumeProcess(name=job.name)
    assert int(refusal.value.metadata["shortfall_bytes"]) == pytest.approx(64 * MIB, abs=8 * MIB)
    neighbour("more = filled(free_bytes() - 32 * MIB)")
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.ResumeProcess(name=job.name)
    # A restore is called only in the state RESUMING.
    assert api.job_history() == ["SUSPENDING", "SUSPENDED"]

    neighbour.finish()
    wait_until(lambda: api.available() > 2 * size)
    api.ResumeProcess(name=job.name)
    assert job("holds(data)")


def test_a_job_with_managed_memory_is_refused_untouched(api, machine, job):
    job("managed(2 * MIB)")
    used = machine.process_bytes()[job.pid]
    with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="managed memory"):
        api.suspend(job)
    assert (machine.process_bytes()[job.pid], api.job_history()) == (used, [])


def test_a_suspension_outlasts_the_daemon_and_ends_on_time(daemon, start_daemon, machine, job):
    daemon.admin.suspend(job, max_duration={"seconds": 4})
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert job("holds(data)")
    wait_until(lambda: api.job_history()[-2:] == ["RESUMING", "RUNNING"])


@in_own_pid_namespace
def test_resume_all_needs_no_journal(daemon, machine, job, new_folder):
    daemon.admin.suspend(job)
    assert daemon.stop() == 0
    well, log = resume_all(machine, new_folder())
    assert (well, "Resumed 1 of 1" in log) == (True, True), log
    assert machine.process_bytes()[job.pid] > GIB
    assert job("holds(data)")


def test_a_training_loop_gives_the_same_result_through_suspensions(api, start_with):
    code = "from training import *"
    expected = start_with("torch", code, agent=False)("[step().item() for _ in range(4000)][-1]")
    job = start_with("torch", code, GPUKEEPER_ALLOW="suspend")
    job("first = step().item()")
    job.send("[step().item() for _ in range(3999)][-1]")
    for _ in range(2):
        api.suspend(job)
        api.ResumeProcess(name=job.name)
    assert job.receive() == expected


def test_another_users_job_in_other_namespaces_with_the_charts_capabilities(
    start_daemon, machine, new_folder
):
    if os.geteuid() != 0:
        pytest.skip("only root can start another user's job")
    daemon = start_daemon(with_the_charts_capabilities(machine))
    assert has_just_the_charts_capabilities(daemon.process.pid)
    api = daemon.admin
    with workload_as_in_a_pod(machine, daemon, new_folder(), GPUKEEPER_ALLOW="suspend") as pod:
        (process,) = api.ListProcesses().processes
        assert (process.container_pid, process.user_id) == (1, pod.user_id)
        assert api.SuspendProcess(name=process.name).released_bytes == GIB
        assert not machine.process_bytes().get(pod.pid)
        api.ResumeProcess(name=process.name)
        assert machine.process_bytes()[pod.pid] > 0


@pytest.mark.parametrize(
    ("left", "caller_ends"), [(256 * MIB, False), (0, False), (256 * MIB, True)]
)
def test_a_restore_into_a_full_gpu_waits_for_room(api, job, start_job, left, caller_ends):
    """Another tool calls the restore here, since the daemon would see that it does not fit."""
    api.suspend(job)
    neighbour = start_job(f"{START}; filled(free_bytes() - 64 * MIB - {left})", agent=False)
    neighbour(f"while free_bytes() > {left} and fits(2 * MIB): filled(2 * MIB)")
    tool = start_job("from driver import *; import threading; call('cuInit', 0)", agent=False)
    tool(f"restore = threading.Thread(target=checkpoint_step, args=('Restore', {job.pid}))")
    assert tool("restore.start(); restore.join(2); restore.is_alive()")
    if caller_ends:
        tool.kill()
    neighbour.finish()
    wait_until(lambda: api.job_state(job) == "RUNNING")
    assert job("holds(data)")
