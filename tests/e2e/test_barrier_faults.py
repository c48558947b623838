"""No fault leaves a restored job parked at its barrier, or lets a suspended one through."""

import contextlib
import json
import os
import shutil
import signal
import struct
from pathlib import Path

import pytest

from support import wait_until
from support.api import refused
from support.daemon import process_state, resume_all
from support.isolation import in_own_pid_namespace
from support.job import START
from support.machine import output_of
from support.tools import ROOT, tool

FILL = f"{START}; data = filled(GIB); cache(GIB)"
# With the driver alone, this crashes a suspended job.
SYNCHRONIZE = "call('cuCtxSynchronize'); holds(data)"
# The numbers of nanosleep and clock_nanosleep.
SLEEP_CALLS = ("35", "230")


@pytest.fixture
def job(start_job):
    return start_job(FILL, GPUKEEPER_ALLOW="suspend")


def is_marked(job):
    return "gpukeeper-suspended" in Path(f"/proc/{job.pid}/maps").read_text()


def await_wanted(api, job):
    wait_until(lambda: api.GetProcess(name=job.name).suspension.wanted)


def suspend_with_a_call_waiting(api, job):
    api.suspend(job)
    job.send(SYNCHRONIZE)
    await_wanted(api, job)


@contextlib.contextmanager
def call_that_hangs(machine, job):
    """A thread of the job is inside the driver meanwhile, with the GPU's readings unaffected."""
    job("import threading; thread = threading.Thread(target=lambda: (start(), holds(data)))")
    machine.fault(0, "calls-stall")
    job("thread.start()")
    try:
        system_call = Path(f"/proc/{job.pid}/task/{job('thread.native_id')}/syscall")
        wait_until(lambda: system_call.read_text().split()[0] in SLEEP_CALLS)
        yield
    finally:
        machine.fault(0, "none")


def test_no_checkpoint_begins_while_a_call_is_under_way(api, machine, job):
    with call_that_hangs(machine, job):
        with refused("UNAVAILABLE", "BUSY", saying="was not seen to leave its CUDA call"):
            api.suspend(job, lock_timeout={"nanos": 200_000_000})
        assert (is_marked(job), api.job_history()) == (False, ["SUSPENDING", "RUNNING"])
        suspension = api.SuspendProcess.future(name=api.full_name(job))
        wait_until(lambda: is_marked(job))
        assert not machine.is_locked(job)
    suspension.result()
    api.ResumeProcess(name=job.name)
    assert job(f"thread.join(); {SYNCHRONIZE}")


def test_a_daemon_that_dies_before_the_lock_leaves_the_job_running(daemon, api, machine, job):
    with call_that_hangs(machine, job):
        suspension = api.SuspendProcess.future(name=api.full_name(job))
        wait_until(lambda: is_marked(job))
        daemon.kill()
        suspension.exception()
    assert job(f"thread.join(); {SYNCHRONIZE}")
    wait_until(lambda: not is_marked(job))


def test_the_barrier_outlasts_the_daemon(daemon, start_daemon, machine, job):
    suspend_with_a_call_waiting(daemon.admin, job)
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).admin
    await_wanted(api, job)
    api.ResumeProcess(name=job.name)
    assert job.receive()


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_a_job_restored_just_before_a_crash_is_let_through(
    daemon, start_daemon, machine, job, start_job, state_is_lost
):
    driver = start_job("from driver import *; call('cuInit', 0)", agent=False)
    suspend_with_a_call_waiting(daemon.admin, job)
    daemon.kill()
    driver(f"for step in ('Restore', 'Unlock'): checkpoint_step(step, {job.pid})")
    if state_is_lost:
        shutil.rmtree(daemon.folder / "state")
    start_daemon(machine, folder=daemon.folder)
    assert job.receive()


def send_signal(number, *pids):
    """Stops or continues processes, and waits until that has taken effect."""
    for pid in pids:
        os.kill(pid, number)
    wait_until(lambda: all((process_state(p) == "T") == (number == signal.SIGSTOP) for p in pids))


def test_a_job_that_is_stopped_as_it_is_restored_is_let_through_later(daemon, api, machine, job):
    suspend_with_a_call_waiting(api, job)
    machine.fault(0, "checkpoint-stalls")
    resumption = api.ResumeProcess.future(name=job.name)
    wait_until(lambda: machine.status()[0]["stalled_steps"])
    # The job itself takes the step, so it can be stopped only between that and the unlock.
    steps = machine.status()[0]["begun_steps"]
    send_signal(signal.SIGSTOP, job.pid)
    machine.fault(0, "none")
    wait_until(lambda: machine.status()[0]["begun_steps"] > steps)
    workers = daemon.workers()
    send_signal(signal.SIGSTOP, *workers)
    send_signal(signal.SIGCONT, job.pid)
    wait_until(lambda: machine.is_locked(job))
    send_signal(signal.SIGSTOP, job.pid)
    send_signal(signal.SIGCONT, *workers)
    resumption.result()
    os.kill(job.pid, signal.SIGCONT)
    assert job.receive()


@in_own_pid_namespace
def test_resume_all_opens_the_barrier_without_the_agents_socket(daemon, machine, job, new_folder):
    suspend_with_a_call_waiting(daemon.admin, job)
    daemon.kill()
    assert resume_all(machine, new_folder())[0]
    assert job.receive()
    wait_until(lambda: not is_marked(job))


@in_own_pid_namespace
def test_a_job_that_reuses_its_marks_descriptor_needs_a_daemon(daemon, start_daemon, machine, job):
    daemon.admin.suspend(job)
    files = Path(f"/proc/{job.pid}/fd").iterdir()
    (mark,) = [file.name for file in files if "gpukeeper-suspended" in os.readlink(file)]
    job(f"import os; own = os.dup2(os.pipe()[1], {mark})")
    job.send(SYNCHRONIZE)
    daemon.kill()
    well, log = resume_all(machine, daemon.folder)
    assert (well, "Start a daemon" in log) == (False, True), log
    start_daemon(machine, folder=daemon.folder)
    assert job.receive()
    assert job("os.write(own, b'!')") == 1


def test_a_child_that_is_forked_during_a_suspension_is_not_held(api, job):
    api.suspend(job)
    not_initialized = 3
    job("""import os, warnings; warnings.simplefilter('ignore')
if not (child := os.fork()): os._exit(library.cuCtxSynchronize())""")
    assert job("os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") == not_initialized
    api.ResumeProcess(name=job.name)


def test_the_cli_shows_the_last_call_and_that_it_is_wanted(api, cli, job):
    assert "Last CUDA call" in cli(f"processes {job.pid}")
    suspend_with_a_call_waiting(api, job)
    assert "suspended, wanted" in cli("processes")
    cli(f"resume {job.pid}")
    assert job.receive()


@pytest.fixture
def released_hello(tmp_path):
    """As the last release's agent says it."""
    body = {"protocol_version": 1, "release": "old", "allow": "suspend"}
    (tmp_path / "hello.json").write_text(json.dumps({"body_type": "Hello", "body": body}))
    schema = ROOT / "released/protocol.fbs"
    output_of([tool("build", "flatc"), "--binary", schema, "hello.json"], cwd=tmp_path)
    message = (tmp_path / "hello.bin").read_bytes()
    return struct.pack("<I", len(message)) + message


def test_an_agent_of_a_release_without_a_barrier_is_refused(daemon, api, job, released_hello):
    # The job's own connection takes the place of its agent's, which is kept from coming back.
    moved = daemon.agent_socket.rename(daemon.agent_socket.with_name("moved"))
    job(f"""import socket
link = socket.socket(socket.AF_UNIX); link.connect('{moved}')
link.sendall({released_hello}); link.recv(99)""")
    assert api.GetProcess(name=job.name).agent.version == "old"
    with refused("FAILED_PRECONDITION", "NOT_SUSPENDABLE", saying="without a barrier"):
        api.suspend(job)
    assert job(SYNCHRONIZE)
