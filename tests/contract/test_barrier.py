"""What the driver does with a suspended job's calls, and that the agent's barrier holds them."""

import shutil
import signal
import subprocess
import time

import pytest

from support import wait_until
from support.frameworks import JAX_ASYNC
from support.job import JOBS, START, job_environment
from support.machine import output_of

PREPARE = f"""{START}; data = filled(4096)
stream, event = get('cuStreamCreate', 1), get('cuEventCreate', 0)
call('cuEventRecord', event, stream); call('cuStreamSynchronize', stream)"""

# What each call does with the driver alone, as recorded with driver 580.
CALLS = {
    "call('cuCtxSynchronize')": "crashes",
    "call('cuStreamSynchronize', stream)": "crashes",
    "call('cuEventSynchronize', event)": "crashes",
    "call('cuStreamQuery', stream)": "crashes",
    "call('cuEventQuery', event)": "crashes",
    "free_bytes()": "fails",
    "holds(data)": "waits",
    "fits(MIB)": "waits",
}


@pytest.fixture
def suspensions(pytestconfig):
    return pytestconfig.getoption("--suspensions")


def suspend_and_resume(api, name, times, between=lambda: None):
    for _ in range(times):
        api.SuspendProcess(name=name)
        api.ResumeProcess(name=name)
        assert not api.GetProcess(name=name).HasField("suspension")
        between()


@pytest.mark.parametrize(("code", "answer"), CALLS.items(), ids=CALLS)
def test_the_drivers_own_answer(start_job, code, answer):
    job = start_job(PREPARE, agent=False)
    job("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
    job("import signal; signal.signal(signal.SIGSEGV, signal.SIG_DFL)")
    tool = start_job("from driver import *; call('cuInit', 0)", agent=False)
    tool(f"for step in ('Lock', 'Checkpoint'): checkpoint_step(step, {job.pid})")
    job.send(
        f"print(0, flush=True)\ntry: error = {code} and None\nexcept Exception as e: error = e"
    )
    job.receive()
    if answer == "crashes":
        assert job.process.wait(20) == -signal.SIGSEGV
        job.kill()
        return
    if answer == "fails":
        job.receive()
        operating_system = 304
        assert job("error").endswith(f"gave {operating_system}")
    tool(f"for step in ('Restore', 'Unlock'): checkpoint_step(step, {job.pid})")
    if answer == "waits":
        job.receive()
        assert not job("error")


@pytest.mark.parametrize("code", CALLS)
def test_a_call_waits_for_the_resume_and_shows_the_job_as_wanted(daemon, api, start_job, code):
    job = start_job(PREPARE, GPUKEEPER_ALLOW="suspend")
    assert not api.suspend(job).process.suspension.wanted
    job.send(f"{code}; holds(data)")
    wait_until(lambda: api.GetProcess(name=job.name).suspension.wanted)
    assert daemon.metric("suspension_wanted") == [1]
    api.ResumeProcess(name=job.name)
    assert job.receive()


def test_the_last_call_is_the_jobs_own(api, start_job):
    def last_call():
        return api.GetProcess(name=job.name).last_cuda_call_time.ToNanoseconds() / 1e9

    def settled():
        """The time is the present one until the agent's thread has seen the last call."""
        return (seen := last_call()) == pytest.approx(last_call(), abs=1e-4) and seen

    job = start_job(PREPARE, GPUKEEPER_ALLOW="suspend")
    first = wait_until(settled)
    api.ReclaimMemory(name=job.name)
    api.suspend(job)
    api.ResumeProcess(name=job.name)
    assert last_call() == pytest.approx(first, abs=0.005)
    before = time.time()
    job("free_bytes()")
    # The daemon gives whole milliseconds.
    assert first < before - 0.001 <= last_call() <= time.time()


def test_threads_that_loop_over_each_call_survive(api, start_job, suspensions):
    job = start_job(PREPARE, GPUKEEPER_ALLOW="suspend")
    job(f"loops = [Repeating(eval('lambda: ' + code)) for code in {list(CALLS)}]")

    def await_a_round_each():
        before = job("[loop.rounds for loop in loops]")
        wait_until(lambda: all(map(int.__gt__, job("[loop.rounds for loop in loops]"), before)))

    suspend_and_resume(api, api.full_name(job), suspensions, await_a_round_each)
    assert job("all([loop.stop() for loop in loops]) and holds(data)")


def test_threads_outside_cuda_neither_delay_it_nor_are_interrupted(api, start_job):
    job = start_job(PREPARE, GPUKEEPER_ALLOW="suspend")
    job("""import os, threading
libc, (ends, wake), polled, spinning = ctypes.CDLL(None), os.pipe(), [], [True]
def sleep():
    start()
    polled.append(libc.poll((c_int * 2)(ends, 1), 1, -1))
def spin():
    start()
    while spinning: pass
threads = [threading.Thread(target=each, daemon=True) for each in (sleep, spin)]
for thread in threads: thread.start()""")
    suspend_and_resume(api, api.full_name(job), 2)
    assert job("spinning.clear(); os.write(wake, b'!'); [t.join() for t in threads]; polled") == [1]


def test_a_thread_of_the_job_is_held_whatever_its_name(api, start_job):
    job = start_job(PREPARE, GPUKEEPER_ALLOW="suspend")
    job("ctypes.CDLL(None).prctl(15, b'cuda_worker')")
    api.suspend(job)
    job.send("call('cuCtxSynchronize')")
    wait_until(lambda: api.GetProcess(name=job.name).suspension.wanted)
    api.ResumeProcess(name=job.name)
    job.receive()


@pytest.mark.timeout(1000)
def test_a_busy_cpp_program_survives(api, daemon, machine, tmp_path, suspensions, report):
    if machine.simulated or not shutil.which("nvcc"):
        pytest.skip("it needs nvcc, and the CUDA runtime does not run on the simulator")
    program = tmp_path / "busy"
    output_of(["nvcc", "-arch=native", "-o", program, JOBS / "busy_threads.cu"])
    variables = job_environment(machine.package, daemon.agent_socket, GPUKEEPER_ALLOW="suspend")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program], env=variables, **pipes) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            suspend_and_resume(api, api.GetProcess(name=f"processes/{job.pid}").name, suspensions)
            counts = job.communicate(timeout=60)[0]
        finally:
            job.kill()
    report(f"{suspensions} suspensions of a busy C++ program: {counts}")
    assert job.returncode == 0


@pytest.mark.timeout(1000)
@pytest.mark.parametrize("module", ["torch", "cupy", "jax"])
def test_a_framework_gives_the_same_bits(api, start_with, suspensions, report, module):
    code = f"import loops; steps = loops.with_{module}(); values = [next(steps)]"
    job = start_with(module, code, GPUKEEPER_ALLOW="suspend", **JAX_ASYNC)
    job("from driver import Repeating; loop = Repeating(lambda: values.append(next(steps)))")

    def await_a_step():
        before = job("len(values)")
        wait_until(lambda: job("len(values)") > before + 1)

    suspend_and_resume(api, api.full_name(job), suspensions, await_a_step)
    values = job("loop.stop(); values")
    alone = start_with(module, code, agent=False, **JAX_ASYNC)
    assert alone(f"values + [next(steps) for _ in range({len(values) - 1})]") == values
    report(f"{module}: {len(values)} steps the same through {suspensions} suspensions")


def test_memory_that_changes_between_suspensions_comes_back_as_it_was_last(api, start_with):
    """The agent keeps the host's buffer, so the last suspension's data is still in it."""
    job = start_with("torch", "import torch; torch.zeros(1).cuda()", GPUKEEPER_ALLOW="suspend")
    for size, factor in ((2**27, 3), (2**27, 0), (2**28, 5), (2**26, 7)):
        pattern = f"torch.arange({size}, device='cuda') * {factor}"
        job(f"data = {pattern}; pinned = data[:MIB].cpu().pin_memory()")
        suspend_and_resume(api, api.full_name(job), 1)
        assert job(f"torch.equal(data, {pattern}) and torch.equal(pinned.cuda(), data[:MIB])")


def test_the_profiler_works_under_the_agent(api, start_with):
    code = "import torch; x = torch.ones(512, 512).cuda()"
    job = start_with("torch", code, GPUKEEPER_ALLOW="suspend")
    job("with torch.profiler.profile() as profile: (x @ x).sum().item()")
    assert job("sum(event.self_device_time_total for event in profile.key_averages())") > 0
    assert api.GetProcess(name=job.name).HasField("last_cuda_call_time")
