"""ReclaimMemory's sources and excuses, with stand-ins for PyTorch and CuPy."""

import os
import signal

import pytest

from support import GIB, wait_until
from support.api import enum_name, outcome, refused
from support.daemon import process_state
from support.job import START, pestering

WITH = f"{START}; import os, sys, stand_ins, threading, time; allocator = stand_ins."
TORCH = WITH + "torch(GIB, 2 * GIB)"
# Releases stop inside the framework until `leave` is set.
STUCK = """
inside, leave = threading.Event(), threading.Event()
allocator.before_release = lambda: (inside.set(), leave.wait())
"""


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=2", "--memory=20GiB")


def by_kind(process):
    return {enum_name(s, "kind"): s.released_bytes for s in process.sources if s.released_bytes}


@pytest.mark.parametrize(
    ("framework", "kind"),
    [
        ("torch(GIB, 8 * GIB)", "PYTORCH"),
        ("torch(GIB, 8 * GIB, 'cudaMallocAsync')", "POOL"),
        ("cupy(GIB, 8 * GIB)", "CUPY"),
    ],
)
def test_each_framework_gives_back_and_breaks_no_capture(api, machine, start_job, framework, kind):
    job = start_job(WITH + framework)
    modules, before = job("sorted(sys.modules)"), machine.used_bytes()
    assert api.ReclaimMemory(name=job.name, validate_only=True).released_bytes >= 8 * GIB
    assert machine.used_bytes() == before
    job("capture = Capture()")
    before = machine.used_bytes()
    if kind != "POOL":
        assert "being captured" in api.ReclaimMemory(name=job.name).note
        assert machine.used_bytes() == before
        assert job("capture.replays()")
    (done,) = api.ReclaimMemory(name=job.name).processes
    assert by_kind(done) == {kind: 8 * GIB}
    assert (
        before - machine.used_bytes() == done.before_used_bytes - done.after_used_bytes == 8 * GIB
    )
    assert kind != "POOL" or job("capture.replays()")
    assert job("holds(allocator.address), sorted(sys.modules)") == [True, modules]


@pytest.mark.parametrize("reclaimed_before", [False, True])
def test_pytorch_keeps_its_cache_during_any_capture(api, start_job, reclaimed_before):
    job = start_job(TORCH)
    if reclaimed_before:
        assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB
        job("allocator = stand_ins.torch(GIB, 2 * GIB)")
    job("capture = Capture()")
    during = api.ReclaimMemory(name=job.name)
    assert (during.released_bytes, "being captured" in str(during)) == (0, True)
    assert job("capture.replays()")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB


@pytest.mark.parametrize("reclaimed_before", [False, True])
def test_a_newer_pytorch_keeps_its_cache_during_an_uncounted_capture(
    api, start_job, reclaimed_before
):
    job = start_job(TORCH)
    if reclaimed_before:
        api.ReclaimMemory(name=job.name, validate_only=True)
    job("graph = stand_ins.CUDAGraph(); graph.capture_begin()")
    during = api.ReclaimMemory(name=job.name)
    assert (during.released_bytes, "being captured" in str(during)) == (0, True)
    job("graph.capture_end()")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB


def test_an_older_pytorchs_graphs_are_left_unwrapped(api, start_job):
    job = start_job(WITH + "torch(GIB, 2 * GIB, version='2.9.1')")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB
    assert not job("hasattr(stand_ins.CUDAGraph.capture_begin, '__wrapped__')")


def test_a_dry_run_leaves_out_pytorchs_private_pools(api, start_job):
    job = start_job(WITH + "torch(GIB, 2 * GIB, in_a_graph=4 * GIB)")
    for dry_run in (True, False):
        assert api.ReclaimMemory(name=job.name, validate_only=dry_run).released_bytes == 2 * GIB


def test_a_gpu_is_reclaimed_only_from_those_that_allow_it(api, machine, start_job):
    code = f"{START}; cache(GIB); start(1); cache(2 * GIB, device=1)"
    willing, stopped = (start_job(code, GPUKEEPER_ALLOW="reclaim") for _ in range(2))
    unwilling, plain = start_job(code), start_job(code, agent=False)
    os.kill(stopped.pid, signal.SIGSTOP)
    wait_until(lambda: process_state(stopped.pid) == "T")
    done = api.ReclaimMemory(name="devices/0")
    os.kill(stopped.pid, signal.SIGCONT)
    assert done.released_bytes == GIB
    assert {p.name.partition("-")[0]: p.error.reason for p in done.processes} == {
        willing.name: "",
        stopped.name: "AGENT_UNRESPONSIVE",
        unwilling.name: "NOT_ALLOWED_BY_WORKLOAD",
        plain.name: "NO_AGENT",
    }
    assert api.ReclaimMemory(name=willing.name).released_bytes == 2 * GIB
    assert api.ReclaimMemory(name=unwilling.name).released_bytes == 3 * GIB


def test_it_says_why_it_freed_nothing(api, start_job):
    assert api.ReclaimMemory(name="devices/0").note == "No process uses the GPU."
    for code, why in (
        (START, "found no cache"),
        (WITH + "torch(MIB, 0, 'pluggable')", "custom allocator"),
        (TORCH + "; allocator.before_release = lambda: 1 / 0", "ZeroDivisionError"),
        (WITH + "cupy(MIB, MIB); allocator.free_all_blocks('null')", "streams other than"),
        (f"{START}; get('cuMemAllocAsync', 1, None)", "32 MiB piece"),
    ):
        done = api.ReclaimMemory(name=start_job(code).name)
        assert (done.released_bytes, why in done.note) == (0, True), done


def test_a_framework_on_the_second_gpu_gets_no_context_on_the_first(api, machine, start_job):
    job = start_job(TORCH.replace("start()", "start(1)"))
    job("allocator.before_release = lambda: globals().update(seen=get('cuCtxGetDevice'))")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB
    job("managed(MIB)")
    buffer = api.ListBuffers(parent=f"devices/1/contexts/pid-{job.pid}").buffers[0].name
    with refused("NOT_FOUND", saying="no primary context"):
        api.PrefetchBuffer(name=buffer, location="devices/0")
    assert (job("seen"), machine.used_bytes(0)) == (1, 0)


def test_only_a_reclaim_needs_the_gil_and_it_does_not_wait_for_long(api, start_job):
    job = start_job(TORCH + "; cache(GIB); import ctypes")
    # Through PyDLL, these keep the GIL until the next line comes.
    job.send("libc = ctypes.PyDLL(None); libc.write(1, b'1\\n', 2); libc.read(0, b'xx', 1)")
    assert job.receive() == 1
    process = api.GetProcess(name=job.name)
    assert (process.reclaimable_bytes, process.may_have_more_reclaimable) == (GIB, True)
    (done,) = api.ReclaimMemory(name=job.name).processes
    assert by_kind(done) == {"POOL": GIB}
    assert "GIL" in api.ReclaimMemory(name=job.name).note
    assert not api.GetProcess(name=job.name).HasField("reclaimable_bytes")
    print(file=job.process.stdin, flush=True)
    job.receive()
    # The request that gave up has released nothing since.
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB


def test_exit_and_fork_wait_for_a_release_that_is_under_way(api, start_job):
    for ending in ("os.fork() or os._exit(0)", "atexit._run_exitfuncs()"):
        job = start_job(TORCH + STUCK + "import atexit, warnings; warnings.simplefilter('ignore')")
        assert "has begun and not ended" in api.ReclaimMemory(name=job.name, timeout=2).note
        assert (
            job(f"threading.Timer(0.2, leave.set).start(); {ending}; allocator.free_bytes()") == 0
        )


def test_a_reclaim_at_interpreter_shutdown_leaves_the_frameworks_alone(api, start_job):
    job = start_job(TORCH + "; import atexit")
    job("atexit.register(lambda: print(1, flush=True) or signal.sigwait([signal.SIGUSR1]))")
    job("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])")
    job.process.stdin.close()
    assert job.receive() == 1
    note = api.ReclaimMemory(name=job.name).note
    os.kill(job.pid, signal.SIGUSR1)
    assert "main thread has ended" in note


def test_a_request_that_still_waits_for_the_gil_at_shutdown_does_no_harm(api, start_job):
    for _ in range(10):
        job = start_job(TORCH + "; sys.setswitchinterval(5)")
        with pestering(api, job, only=[("ReclaimMemory", {"name": job.name})]) as outcomes:
            wait_until(lambda: len(outcomes) > 3)
            job.finish()


def test_a_callback_that_never_returns_stalls_nothing_else(api, package, start_job):
    job = start_job(TORCH + STUCK)
    job(f"""
import ctypes
callback = ctypes.CFUNCTYPE(c_uint64, ctypes.c_void_p, c_int, c_int)(lambda *_: leave.wait())
ctypes.CDLL("{package.agent}").gpukeeper_agent_register_callback(b"stuck", callback, None)
allocator.before_release = lambda: None
""")
    (done,) = api.ReclaimMemory(name=job.name, timeout=3).processes
    assert (by_kind(done), "not ended" in done.sources[0].note) == ({"PYTORCH": 2 * GIB}, True)
    assert outcome(api.ListPools, parent=job.context).pools


def test_a_job_that_nearly_fills_the_gpu_does_not_run_out(api, job):
    job("stream = get('cuStreamCreate', 1); cache(MIB)")
    job("def step(): call('cuMemFreeAsync', get('cuMemAllocAsync', 18 * GIB, stream), stream)")
    with pestering(api, job, only=[("ReclaimMemory", {"name": job.name})]) as outcomes:
        wait_until(lambda: job("step()") or len(outcomes) > 300, 90)
    assert any(result.released_bytes for _, result in outcomes)


def test_a_signal_is_not_lost_while_a_fork_waits(api, start_job):
    job = start_job(TORCH + STUCK + "import signal, warnings; warnings.simplefilter('ignore')")
    api.ReclaimMemory(name=job.name, timeout=1)
    caught = job("""
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
threading.Timer(0.3, leave.set).start()
caught = False
try:
    os.fork() or sys.exit()
    time.sleep(20)
except KeyboardInterrupt:
    caught = True
caught, os.wait()[1]
""")
    assert caught == [True, 0]


def test_the_jobs_finalizers_do_not_run_on_the_agents_thread(api, start_job):
    job = start_job(TORCH)
    job("""
import gc
gc.set_threshold(10)
threads = []
class Cycle:
    def __init__(self): self.me = self
    def __del__(self): threads.append(threading.get_native_id())
""")
    for _ in range(20):
        job("Cycle(); None")
        api.ReclaimMemory(name=job.name, validate_only=True)
    assert job("gc.collect(); gc.isenabled(), list(set(threads))") == [True, [job.pid]]


def test_a_request_that_waits_for_the_gil_keeps_no_context_alive(api, machine, start_job):
    job = start_job(TORCH + "; import ctypes; libc = ctypes.PyDLL(None)")
    job("end = ctypes.PyDLL('libcuda.so.1').cuDevicePrimaryCtxRelease_v2")
    job("sys.setswitchinterval(100)")
    wait = "libc.write(1, b'1\\n', 2); libc.read(0, b'xx', 1)"
    job.send(f"{wait}; end(0); {wait}")
    job.receive()
    assert "GIL" in api.ReclaimMemory(name=job.name).note
    print(file=job.process.stdin, flush=True)
    job.receive()
    contexts = machine.context_pids()
    print(file=job.process.stdin, flush=True)
    job.receive()
    assert contexts == set()


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_job_whose_kernels_wait_keeps_its_cache_and_runs_on(api, machine, start_job, framework):
    job = start_job(WITH + f"{framework}(GIB, 2 * GIB); cache(GIB)")
    machine.fault(0, "kernels-wait")
    (done,) = api.ReclaimMemory(name=job.name).processes
    assert by_kind(done) == {"POOL": GIB}
    assert "GPU work did not end" in str(done)
    wait_until(lambda: not api.ReclaimMemory(name=job.name, validate_only=True).released_bytes)
    assert job("holds(allocator.address)")
    machine.fault(0, "none")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB


def test_a_job_that_needs_all_of_the_gpu_never_meets_the_drains_piece(api, start_job):
    job = start_job(f"{START}; cache(GIB); failures = []")
    job("""import time
size = (free_bytes() + GIB) // (32 * MIB) * (32 * MIB)
def step():
    try: call('cuMemFreeAsync', get('cuMemAllocAsync', size, None), None)
    except RuntimeError as error: failures.append(str(error))
    time.sleep(0.01)
loop = Repeating(step)""")
    released = [api.ReclaimMemory(name=job.name).released_bytes for _ in range(150)]
    assert job("loop.stop() > 0, failures") == [True, []]
    # The first is only a trim.
    assert any(released[1:])


def test_kernels_on_another_gpu_count_too(api, machine, start_job):
    job = start_job(TORCH + "; start(1)", GPUKEEPER_ALLOW="reclaim")
    machine.fault(1, "kernels-wait")
    assert api.ReclaimMemory(name="devices/0").released_bytes == 0
    assert job("allocator.free_bytes()") == 2 * GIB


@pytest.mark.parametrize("lock", ["contextlib.nullcontext()", "threading.Lock()"])
def test_a_busy_job_makes_no_call_while_its_cache_is_freed(api, start_job, lock):
    """With the lock, the job is paused inside the allocator, whose lock the agent needs."""
    job = start_job(TORCH + f"; import contextlib, torch; lock = {lock}")
    job("""
read, rounds = torch.cuda.memory_stats_as_nested_dict, []
def locked_read(device):
    with lock: return read(device)
def step():
    with lock: call('cuCtxGetCurrent', byref(c_uint64()))
    start()
def compute():
    rounds.append(loop.rounds)
    end = time.thread_time() + 0.05
    while time.thread_time() < end: pass
    rounds.append(loop.rounds)
torch.cuda.memory_stats_as_nested_dict, allocator.before_release = locked_read, compute
loop = Repeating(step)""")
    wait_until(lambda: api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB)
    first, last = job("rounds")
    assert first == last
    wait_until(lambda: job("loop.rounds") > last)
    job("loop.stop()")


@pytest.mark.parametrize("allow", ["", "synchronize"])
def test_where_captures_cannot_be_counted_only_a_job_that_allows_it_is_asked(
    api, machine, start_job, allow
):
    job = start_job(TORCH, GPUKEEPER_ALLOW=allow)
    machine.fault(0, "unknown-layouts")
    done = api.ReclaimMemory(name=job.name)
    assert done.released_bytes == (2 * GIB if allow else 0)
    assert api.ReclaimMemory(name=job.name, validate_only=True).released_bytes == 0
    assert ("GPUKEEPER_ALLOW" in str(done)) == (not allow)


def test_no_other_thread_gets_the_gil_between_cupys_frees(api, start_job):
    # The stand-in is Python code, which would otherwise have to yield the GIL every 5 ms.
    job = start_job(WITH + "cupy(MIB, 2 * MIB); sys.setswitchinterval(600)")
    job("""blocks, seen = [filled(2 * MIB) for _ in range(200)], set()
def free_one_by_one():
    while blocks: call('cuMemFree_v2', blocks.pop())
allocator.before_release = free_one_by_one
loop = Repeating(lambda: time.sleep(0) or seen.add(len(blocks)))""")
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 << 20
    assert set(job("loop.stop(); list(seen)")) <= {0, 200}
