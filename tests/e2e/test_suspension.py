"""Refusals, steps that fail, and crashes. No job may be lost or left frozen."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from support import GIB, MIB, wait_until
from support.api import at_once, enum_name, outcome, refused
from support.daemon import is_running, process_state, resume_all
from support.isolation import in_own_pid_namespace
from support.job import START, Job, harmless_calls
from support.pod import seeing

FILL = f"{START}; data = filled(GIB); cache(GIB)"


@pytest.fixture
def job(start_job):
    return start_job(FILL, GPUKEEPER_ALLOW="suspend")


def stall_in_the_checkpoint(api, machine, job):
    machine.fault(0, "checkpoint-stalls")
    call = api.SuspendProcess.future(name=api.full_name(job))
    wait_until(lambda: machine.is_locked(job))
    return call


def crash(daemon):
    workers = daemon.workers()
    daemon.kill()
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize(
    ("code", "variables", "fault", "refusal", "saying"),
    [
        ("", {"GPUKEEPER_ALLOW": "reclaim"}, "none", "NOT_ALLOWED_BY_WORKLOAD", "GPUKEEPER_ALLOW"),
        ("", {"agent": False}, "none", "NO_AGENT", "agent"),
        ("start(1); start(0)", {}, "none", "NOT_SUSPENDABLE", "several GPUs"),
        ("", {"GPUKEEPER_SIM_KIND": "mps"}, "none", "NOT_SUSPENDABLE", "MPS"),
        ("", {}, "checkpoint-denied", "NOT_SUSPENDABLE", "CAP_SYS_PTRACE"),
        ("", {}, "remap-failed", "NOT_SUSPENDABLE", "unhealthy"),
    ],
)
def test_a_job_that_could_come_to_harm_is_refused_untouched(
    api, machine, start_job, code, variables, fault, refusal, saying
):
    job = start_job(f"{FILL}; {code}", **{"GPUKEEPER_ALLOW": "suspend"} | variables)
    used = machine.used_bytes()
    machine.fault(0, fault)
    healthy = fault != "remap-failed"
    wait_until(lambda: api.GetDevice(name="devices/0").health.schedulable == healthy)
    for dry_run in (True, False):
        error = outcome(api.suspend, job=job, validate_only=dry_run)
        assert (error.reason, saying in error.message) == (refusal, True), error
    assert (machine.used_bytes(), api.job_history()) == (used, [])
    assert job("holds(data)")


def test_a_job_that_the_host_has_no_room_for_is_refused(machine, start_daemon, tmp_path):
    (tmp_path / "meminfo").write_text(f"MemAvailable: {2 * GIB // 1024} kB\n")
    daemon = start_daemon(seeing(machine, {"/proc/meminfo": tmp_path / "meminfo"}))
    with Job(machine, daemon.agent_socket, GPUKEEPER_ALLOW="suspend") as job:
        job(FILL)
        with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="three quarters"):
            daemon.admin.suspend(job)
        job("call('cuMemFree_v2', data)")
        assert daemon.admin.suspend(job, validate_only=True).released_bytes == GIB


def test_jobs_stay_within_their_cgroups_limit_alone_and_together(daemon, api, machine, tmp_path):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(f"{GIB}\n")
    limited = seeing(machine, {"/proc/$$/cgroup": tmp_path / "cgroup", "/sys/fs/cgroup": tmp_path})
    with (
        Job(limited, daemon.agent_socket, GPUKEEPER_ALLOW="suspend") as first,
        Job(limited, daemon.agent_socket, GPUKEEPER_ALLOW="suspend") as second,
    ):
        first(FILL)
        second(FILL)
        with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="memory limit"):
            api.suspend(first)
        assert api.job_history() == []

        (tmp_path / "memory.max").write_text(f"{2 * GIB}\n")
        suspension = stall_in_the_checkpoint(api, machine, first)
        with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="memory limit"):
            api.suspend(second)
        machine.fault(0, "none")
        suspension.result()
        api.ResumeProcess(name=first.name)


def test_a_job_keeps_its_cache_if_the_state_cannot_be_written(daemon, api, machine, job):
    used = machine.used_bytes()
    with daemon.full_disk():
        assert outcome(api.suspend, job=job).reason == "STORAGE_FAILED"
    assert machine.used_bytes() == used


def test_a_job_on_mig_is_refused(api, machine, start_job):
    machine.fault(0, "mig=2")
    found = wait_until(lambda: [d for d in api.ListDevices().devices if d.uuid.startswith("MIG-")])
    job = start_job(FILL, GPUKEEPER_ALLOW="suspend", CUDA_VISIBLE_DEVICES=found[0].uuid)
    with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="MIG"):
        api.suspend(job)


def test_a_job_that_fills_its_gpu_is_suspended_and_resumed(api, start_job):
    job = start_job(
        f"{START}; data = filled(free_bytes() // (2 * MIB) * (2 * MIB))", GPUKEEPER_ALLOW="suspend"
    )
    api.suspend(job)
    api.ResumeProcess(name=job.name)
    assert job("holds(data)")


def test_a_stopped_job_is_neither_suspended_nor_resumed(api, job):
    for call, state in ((api.SuspendProcess, "RUNNING"), (api.ResumeProcess, "SUSPENDED")):
        name = api.full_name(job)
        os.kill(job.pid, signal.SIGSTOP)
        wait_until(lambda: process_state(job.pid) == "T")
        with refused("UNAVAILABLE", "AGENT_UNRESPONSIVE"):
            call(name=name)
        os.kill(job.pid, signal.SIGCONT)
        wait_until(lambda: not api.GetProcess(name=job.name).agent.HasField("error"))
        assert api.job_state(job) == state
        call(name=name)
    assert job("holds(data)")


def test_repeats_join_the_work_or_change_nothing(api, job):
    named = [{"name": api.full_name(job)}] * 4
    assert len({done.moved_bytes for done in at_once(api.SuspendProcess, named * 2)}) == 1
    assert not api.suspend(job, max_duration={"seconds": 1}).process.suspension.HasField("due_time")
    for _ in range(2):
        resumed = at_once(api.ResumeProcess, named)
        assert {enum_name(done.process, "state") for done in resumed} == {"RUNNING"}
    assert api.job_history() == ["SUSPENDING", "SUSPENDED", "RESUMING", "RUNNING"]


def test_nothing_is_sent_to_the_agent_from_lock_to_unlock(api, machine, job):
    calls = harmless_calls(api, job)

    def reasons():
        results = {method: outcome(getattr(api, method), **fields) for method, fields in calls}
        assert not results["GetProcess"].agent.HasField("error")
        return {getattr(result, "reason", None) for result in results.values()}

    suspension = stall_in_the_checkpoint(api, machine, job)
    assert (api.job_state(job), reasons()) == ("SUSPENDING", {None, "SUSPENDED"})
    machine.fault(0, "none")
    suspension.result()
    assert reasons() == {None, "SUSPENDED"}
    api.ResumeProcess(name=job.name)
    assert reasons() == {None}


def test_a_failed_checkpoint_unlocks(api, machine, job):
    machine.fault(0, "checkpoint-fails")
    assert "running again" in outcome(api.suspend, job=job).message
    assert job("holds(data)")
    assert api.job_history() == ["SUSPENDING", "RUNNING"]


def test_a_job_that_the_driver_breaks_is_reported_until_it_ends(daemon, api, machine, job):
    machine.fault(0, "checkpoint-breaks")
    with refused("FAILED_PRECONDITION", "PROCESS_FAILED"):
        api.suspend(job)
    machine.fault(0, "none")
    assert (api.job_state(job), daemon.metric("suspension_failed")) == ("FAILED", [1])
    with refused("FAILED_PRECONDITION", "PROCESS_FAILED", saying="restarted"):
        api.ResumeProcess(name=job.name)
    with refused("FAILED_PRECONDITION", "PROCESS_FAILED"):
        api.ListPools(parent=job.context)
    job.kill()
    wait_until(lambda: not daemon.metric("suspension_failed"))


def test_a_restore_that_breaks_the_job_says_so(api, machine, job):
    api.suspend(job)
    machine.fault(0, "checkpoint-breaks")
    with refused("FAILED_PRECONDITION", "PROCESS_FAILED", saying="must be restarted"):
        api.ResumeProcess(name=job.name)
    assert api.job_history()[-2:] == ["RESUMING", "FAILED"]
    job.kill()


def test_a_job_that_grows_until_it_is_locked_gets_all_of_its_room_back(api, job):
    # The mark appears once its size has been checked, and before it is locked.
    job("""from pathlib import Path
def grow():
    marked = 'gpukeeper-suspended' in Path('/proc/self/maps').read_text()
    if marked and free_bytes() > 6 * GIB: filled(192 * MIB)
growing = Repeating(grow)""")

    def suspended():
        done = outcome(api.suspend, job=job)
        assert getattr(done, "reason", "BUSY") == "BUSY", done
        return getattr(done, "moved_bytes", None)

    size = wait_until(suspended)
    api.lease((10 * GIB - size) // (2 * MIB) * (2 * MIB))
    api.ResumeProcess(name=job.name)
    assert job("growing.stop() > 0 and holds(data)")


def test_a_worker_that_dies_in_a_step_leaves_the_job_running(daemon, api, machine, job):
    suspension = stall_in_the_checkpoint(api, machine, job)
    for worker in daemon.workers():
        os.kill(worker, signal.SIGKILL)
    assert suspension.exception()
    assert (api.job_state(job), job("holds(data)")) == ("RUNNING", True)


def test_sigterm_lets_a_step_finish(daemon, start_daemon, machine, job):
    suspension = stall_in_the_checkpoint(daemon.admin, machine, job)
    daemon.process.terminate()
    wait_until(lambda: "to end its step" in daemon.log())
    with refused("UNAVAILABLE", "SHUTTING_DOWN"):
        daemon.admin.lease(GIB, gpu=1)
    machine.fault(0, "none")
    assert daemon.process.wait(20) == 0
    suspension.exception()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert (api.job_state(job), machine.used_bytes()) == ("SUSPENDED", 0)
    api.ResumeProcess(name=job.name)
    assert job("holds(data)")


def test_a_crash_in_a_checkpoint_is_undone(daemon, start_daemon, machine, job):
    stall_in_the_checkpoint(daemon.admin, machine, job)
    crash(daemon)
    machine.fault(0, "none")
    assert machine.is_locked(job)
    api = start_daemon(machine, folder=daemon.folder).admin
    assert job("holds(data)")
    wait_until(lambda: api.job_history() in (["SUSPENDING", "RUNNING"], ["RUNNING"]))


def test_a_crash_in_a_restore_is_finished(daemon, start_daemon, machine, job):
    daemon.admin.suspend(job)
    machine.fault(0, "checkpoint-stalls")
    resumption = daemon.admin.ResumeProcess.future(name=job.name)
    wait_until(lambda: daemon.admin.job_state(job) == "RESUMING")
    # This answers once all before it is on the disk.
    daemon.admin.CordonDevice(name="devices/2")
    crash(daemon)
    resumption.exception()
    machine.fault(0, "none")
    api = start_daemon(machine, folder=daemon.folder).admin
    assert job("holds(data)")
    wait_until(lambda: api.job_state(job) == "RUNNING")


def test_a_job_whose_record_is_lost_is_found_and_resumed(daemon, start_daemon, machine, job):
    daemon.admin.suspend(job)
    daemon.kill()
    shutil.rmtree(daemon.folder / "state")
    api = start_daemon(machine, folder=daemon.folder).admin
    assert job("holds(data)")
    wait_until(lambda: api.job_history()[-1:] == ["RUNNING"])


@in_own_pid_namespace
def test_resume_all_says_whom_it_leaves(daemon, start_daemon, simulate, machine, job, start_job):
    def says(text, well, on=machine):
        was_well, log = resume_all(on, daemon.folder)
        assert (was_well, text in log) == (well, True), log

    daemon.admin.suspend(job)
    says("gpukeeper resume --all", well=False)
    assert (machine.used_bytes(), daemon.stop()) == (0, 0)
    says("a GPU that is not here", well=False, on=simulate())
    neighbour = start_job(f"{START}; filled(9 * GIB)", agent=False)
    says(f"Cannot resume process {job.pid}", well=False)
    neighbour.finish()
    says("Resumed 1 of 1", well=True)
    says("Resumed 0 of 0", well=True)
    assert job("holds(data)")
    start_daemon(machine, folder=daemon.folder)
    wait_until(lambda: "gpukeeper-suspended" not in Path(f"/proc/{job.pid}/maps").read_text())


def test_a_due_job_has_its_room_reserved_and_resumes_when_there_is_some(
    daemon, api, job, start_job
):
    neighbour = start_job(agent=False)
    api.suspend(job, max_duration={"seconds": 2})
    lease = api.lease(8 * GIB)
    wait_until(lambda: api.GetProcess(name=job.name).suspension.error.reason == "OUT_OF_MEMORY")
    assert (api.available(), daemon.metric("suspension_due")) == (0, [1])
    assert daemon.metric("suspension_age_seconds")[0] >= 2
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.lease(256 * MIB)
    with refused("FAILED_PRECONDITION", "IN_USE"):
        api.DetachDriver()
    api.DeleteLease(name=lease.name)
    assert job("holds(data)")
    neighbour.finish()


def test_a_resume_leaves_a_claimed_lease_its_room(api, job, start_job):
    api.suspend(job)
    lease = api.lease(9 * GIB)
    holder = start_job(GPUKEEPER_LEASE=lease.token)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.ResumeProcess(name=job.name)
    assert holder("fits(8 * GIB)")
    api.DeleteLease(name=lease.name)
    api.ResumeProcess(name=job.name)


def test_no_lease_is_granted_between_the_check_and_the_restore(api, machine, job):
    api.suspend(job)
    machine.fault(0, "checkpoint-stalls")
    resumption = api.ResumeProcess.future(name=job.name)
    wait_until(lambda: api.job_state(job) == "RESUMING")
    late = api.CreateLease.future(lease={"size_bytes": 9 * GIB, "device": "devices/0"})
    elsewhere = api.lease(9 * GIB, gpu=None)
    assert (api.GetDevice(name=elsewhere.device).index, late.done()) == (1, False)
    machine.fault(0, "none")
    resumption.result()
    assert late.exception().code().name == "RESOURCE_EXHAUSTED"
    assert job("holds(data)")


def test_a_job_without_a_gate_is_not_resumed_while_a_neighbour_grows(
    daemon, start_daemon, machine, start_job
):
    """It is suspended as the last release did it: with a mark that names no barrier."""
    job = start_job(f"{START}; data = filled(GIB); import ctypes, mmap, os", agent=False)
    neighbour = start_job(f"{START}; blocks = []", agent=False)
    name = f"gpukeeper-suspended:{machine.status()[0]['uuid']}:{2 * GIB}"
    job(f"mark = ctypes.CDLL(None).memfd_create(b'{name}', 0)")
    job("os.ftruncate(mark, 1); mapped = mmap.mmap(mark, 1)")
    for step in ("Lock", "Checkpoint"):
        neighbour(f"checkpoint_step('{step}', {job.pid})")
    neighbour("""import time
def grow():
    blocks.append(filled(256 * MIB))
    if len(blocks) > 16:
        while blocks: call('cuMemFree_v2', blocks.pop())
    time.sleep(0.005)
loop = Repeating(grow)""")
    daemon.stop()
    api = start_daemon(machine).admin
    wait_until(lambda: "have just taken" in str(api.ListProcesses()))
    neighbour("loop.stop()")
    assert job("holds(data)")


def test_a_restores_room_is_held_from_the_check_on(api, machine, job, start_job):
    size = api.suspend(job).moved_bytes
    machine.fault(0, "checkpoint-stalls")
    resumption = api.ResumeProcess.future(name=job.name)
    wait_until(lambda: machine.status()[0]["stalled_steps"])
    neighbour = start_job(f"{START}; from allocating import *; take_all([])", agent=False)
    assert machine.process_bytes()[neighbour.pid] <= 10 * GIB - size
    machine.fault(0, "none")
    resumption.result()
    assert job("holds(data)")


def test_no_second_restore_begins_beside_one_that_outlasts_its_daemon(
    daemon, start_daemon, machine, job, start_job
):
    api, second = daemon.admin, start_job(GPUKEEPER_ALLOW="suspend")
    api.suspend(second)
    job("more = filled(4 * GIB)")
    api.suspend(job)
    machine.fault(0, "checkpoint-stalls")
    resumption = api.ResumeProcess.future(name=job.name)
    wait_until(lambda: machine.status()[0]["stalled_steps"])
    crash(daemon)
    assert resumption.exception()
    # The hold of a restore that has not begun to allocate ends with the daemon.
    wait_until(lambda: machine.used_bytes() == 0)
    neighbour = start_job(f"{START}; block = filled(free_bytes() - 4 * GIB)", agent=False)
    machine.fault(0, "none")
    # It stands for the daemon's worker, had that got a step further.
    caller = start_job("from driver import *", agent=False)
    caller.send(f"checkpoint_step('Restore', {job.pid})")
    wait_until(lambda: machine.process_bytes().get(job.pid))
    caller.kill()
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    with refused("UNAVAILABLE", "BUSY", saying=f"restore of process {job.pid}"):
        api.ResumeProcess(name=second.name)
    neighbour.finish()
    wait_until(lambda: api.job_state(job) == "RUNNING")
    api.ResumeProcess(name=second.name)
    assert job("holds(data)")


def test_what_another_tool_does_is_respected_and_noticed(api, job, start_job):
    tool = start_job("from driver import *; call('cuInit', 0)", agent=False)
    api.suspend(job)
    tool(f"for step in ('Restore', 'Unlock'): checkpoint_step(step, {job.pid})")
    wait_until(lambda: api.job_state(job) == "RUNNING")
    assert api.job_history() == ["SUSPENDING", "SUSPENDED", "RUNNING"]


def test_a_job_has_ended_only_once_it_has_and_is_then_forgotten(daemon, api, job):
    wait_until(lambda: api.events("PROCESS_STARTED"))
    for _ in range(2):
        api.ResumeProcess(name=job.name)
        api.suspend(job)
        assert api.GetDevice(name="devices/0").memory.used_bytes == 0
    assert len(api.events("PROCESS_STARTED", "PROCESS_ENDED")) == 1
    job.kill()
    assert len(wait_until(lambda: api.events("PROCESS_ENDED"))) == 1
    wait_until(lambda: not daemon.metric("suspension_size_bytes"))
    assert not api.ListProcesses().processes
