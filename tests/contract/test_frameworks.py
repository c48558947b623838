"""Unmodified PyTorch, CuPy and JAX. e2e/test_reclaim.py has stand-ins for the simulator."""

import pytest

from support import GIB, MIB, wait_until
from support.api import enum_name
from support.frameworks import ALLOCATORS, CASES, CUPY, TORCH
from support.job import failures, harmless_calls, pestering

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("case", CASES)
def test_the_cache_comes_back_and_the_data_stays(api, machine, start_with, report, case):
    module, code, variables, kind = CASES[case]
    job = start_with(module, code, **variables)
    modules = job("import sys; fill(); sorted(sys.modules)")
    before = machine.used_bytes()
    (done,) = api.ReclaimMemory(name=job.name).processes
    fall = before - machine.used_bytes()
    report(f"{case}: released {done.released_bytes // MIB} MiB, nvidia-smi fell by {fall // MIB}")
    assert done.released_bytes >= 0.95 * 8 * GIB, done
    assert fall == pytest.approx(done.released_bytes, abs=32 * MIB)
    assert done.before_used_bytes - done.after_used_bytes == pytest.approx(fall, abs=2 * MIB)
    assert {enum_name(s, "kind") for s in done.sources if s.released_bytes} == {kind}
    assert job("fill(); sorted(sys.modules)") == modules
    assert api.ReclaimMemory(name=job.name, validate_only=True).released_bytes >= 0.95 * 8 * GIB
    assert machine.used_bytes() > 9 * GIB
    assert job("int(live.min()), int(live.max())") == [7, 7]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_training_with_graphs_ends_on_the_same_loss(api, start_with, report, allocator):
    code = "from training import train; import driver; driver.start(); driver.managed(MIB)"
    variables = ALLOCATORS[allocator] | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    alone = start_with("torch", code, agent=False, **variables)
    expected = alone("train(200)")
    alone.finish()

    job = start_with("torch", code, **variables)
    kinds = {method for method, _ in harmless_calls(api, job)}
    with pestering(api, job) as outcomes:
        loss = job("train(200)")
    job.finish()
    released = sum(getattr(result, "released_bytes", 0) for _, result in outcomes)
    report(
        f"training, {allocator}: loss {loss}, alone {expected}; "
        f"{len(outcomes)} calls of {len(kinds)} kinds released {released // GIB} GiB"
    )
    assert (loss, failures(outcomes), len(kinds)) == (expected, set(), 16)
    assert len(outcomes) >= 500
    assert released > 0


def test_pytorch_forks_and_exits_while_it_is_reclaimed(api, start_with):
    job = start_with(
        "torch", TORCH + "import os, warnings; warnings.simplefilter('ignore'); fill()"
    )
    with pestering(api, job, only=[("ReclaimMemory", {"name": job.name})]) as outcomes:
        wait_until(lambda: outcomes)
        # The child frees a tensor, which takes the allocator's lock.
        fork = (
            "fill()\nif (pid := os.fork()) == 0:\n  del live\n  os._exit(0)\nos.waitpid(pid, 0)[1]"
        )
        assert [job(fork) for _ in range(20)] == [0] * 20
        job("fill()")
        job.finish()


def test_advice_on_a_managed_cupy_array_shows_inside(api, start_with):
    code = "import cupy, driver; cupy.cuda.set_allocator(cupy.cuda.malloc_managed)"
    job = start_with("cupy", code + "; array = cupy.arange(1000)")
    read = "driver.advice(array.data.ptr, array.nbytes)"
    assert job(read) == [0, -2, -2]
    (name,) = [b.name for b in api.ListBuffers(parent=job.context).buffers if b.size_bytes == 8000]
    api.AdviseBuffer(name=name, advice="SET_READ_MOSTLY")
    api.AdviseBuffer(name=name, advice="SET_PREFERRED_LOCATION", location="devices/0")
    api.PrefetchBuffer(name=name, location="host")
    assert job(read) == [1, 0, -1]
    assert job("int(array.sum())") == 499500


@pytest.mark.parametrize("non_blocking", [True, False])
def test_cupy_keeps_what_a_graph_may_use_and_its_capture_survives(api, start_with, non_blocking):
    job = start_with("cupy", CUPY + "x = cupy.ones(4 * MIB, 'float32'); x += (x + 1) * 0; fill()")
    job(f"stream = cupy.cuda.Stream(non_blocking={non_blocking}); cupy.cuda.Device().synchronize()")
    job("stream.use(); stream.begin_capture(); x += (x + 1) * 2")
    assert "being captured" in api.ReclaimMemory(name=job.name).note
    job("graph = stream.end_capture()")
    (done,) = api.ReclaimMemory(name=job.name).processes
    (source,) = [source for source in done.sources if enum_name(source, "kind") == "CUPY"]
    assert source.released_bytes >= 8 * GIB
    # Before the replay, which would otherwise touch freed memory.
    assert source.cached_bytes - source.released_bytes >= 32 * MIB
    assert job("graph.launch(); stream.synchronize(); float(x[-1])") == 5


@pytest.mark.parametrize("allocator", ["native", "expandable"])
def test_a_dry_run_leaves_out_a_graphs_pool(api, start_with, allocator):
    job = start_with("torch", TORCH + "graph = torch.cuda.CUDAGraph()", **ALLOCATORS[allocator])
    job("with torch.cuda.graph(graph): torch.zeros(GIB // 2, device='cuda').sum()")
    job("fill()")
    estimate = api.ReclaimMemory(name=job.name, validate_only=True).released_bytes
    assert estimate == pytest.approx(8 * GIB, abs=64 * MIB)
    assert api.ReclaimMemory(name=job.name).released_bytes == pytest.approx(estimate, abs=64 * MIB)


WAITER = "from waiting_kernel import Waiter; waiter = Waiter(); fill()"


@pytest.mark.parametrize(
    "wait",
    [
        "launch",
        "block_the_default_stream",
        "block_its_stream",
        "run_a_host_function",
        "launch_behind_a_host_function",
    ],
)
@pytest.mark.parametrize(
    ("module", "code"), [("torch", TORCH), ("cupy", CUPY)], ids=["torch", "cupy"]
)
def test_a_job_whose_gpu_work_waits_for_it_keeps_its_cache(api, start_with, module, code, wait):
    job = start_with(module, code + WAITER)
    job(f"waiter.{wait}()")
    during = api.ReclaimMemory(name=job.name)
    assert (during.released_bytes, "GPU work did not end" in during.note) == (0, True), during
    assert job("waiter.finish()")
    assert api.ReclaimMemory(name=job.name).released_bytes >= 8 * GIB


GREEN_STREAM = """
resource = (c_uint64 * 64)()
call('cuDeviceGetDevResource', 0, resource, 1)
green = get('cuGreenCtxCreate', get('cuDevResourceGenerateDesc', resource, 1), 0, 1)
stream = get('cuGreenCtxStreamCreate', green, 1, 0)
"""


@pytest.mark.parametrize("stream", ["get('cuStreamCreate', 1)", "2"], ids=["own", "per-thread"])
def test_a_capture_begun_through_the_driver_is_seen_and_spared(api, start_with, stream):
    job = start_with("cupy", CUPY + "from driver import *; start(); fill()")
    job(f"capture = Capture(stream={stream})")
    during = api.ReclaimMemory(name=job.name)
    assert (during.released_bytes, "being captured" in during.note) == (0, True), during
    assert job("capture.replays()")
    assert api.ReclaimMemory(name=job.name).released_bytes >= 8 * GIB


def test_a_pool_with_a_free_behind_waiting_work_is_drained_without_waiting(api, start_with):
    job = start_with("cupy", CUPY + WAITER + "; from driver import *; start()")
    job("cache(GIB); queued = get('cuMemAllocAsync', GIB, waiter.stream)")
    job("call('cuStreamSynchronize', waiter.stream); rest = filled(free_bytes() - 32 * MIB)")
    job("waiter.block_its_stream(); call('cuMemFreeAsync', queued, waiter.stream)")
    api.ReclaimMemory(name=job.name, timeout=20)
    assert not api.GetProcess(name=job.name).agent.HasField("error")
    assert job("waiter.finish()")


def test_no_call_that_holds_the_gil_comes_between_cupys_frees(api, start_with):
    job = start_with("cupy", CUPY + "from driver import *; start(); import ctypes, time")
    job("""holding_the_gil, seen = ctypes.PyDLL('libcuda.so.1'), set()
def look():
    free = c_uint64()
    holding_the_gil.cuMemGetInfo_v2(byref(free), byref(c_uint64()))
    seen.add(free.value)
    time.sleep(0)
len([cupy.empty(32 * MIB, 'uint8') for _ in range(256)])
loop = Repeating(look)""")
    assert api.ReclaimMemory(name=job.name).released_bytes >= 8 * GIB
    wait_until(lambda: job("max(seen) - min(seen)") > 7 * GIB)
    seen = job("loop.stop(); sorted(seen)")
    assert [free for free in seen if seen[0] + GIB < free < seen[-1] - GIB] == []


def test_a_green_contexts_work_is_seen_and_its_capture_survives(api, start_with):
    job = start_with("cupy", CUPY + WAITER + "; from driver import *; start()" + GREEN_STREAM)
    job("waiter.stream = stream; waiter.block_its_stream()")
    assert "GPU work did not end" in api.ReclaimMemory(name=job.name).note
    job("waiter.finish(); capture = Capture(stream=stream)")
    assert api.ReclaimMemory(name=job.name).released_bytes >= 8 * GIB
    assert job("capture.replays()")


def test_a_loop_whose_kernels_wait_for_its_allocations_is_never_blocked(api, start_with, report):
    job = start_with("torch", TORCH + WAITER)
    job("""import driver, time
def step():
    driver.start()
    fill()
    time.sleep(0.002)
    waiter.launch()
    torch.empty(MIB, device='cuda')
    assert waiter.finish()
loop = driver.Repeating(step)""")
    released = [api.ReclaimMemory(name=job.name).released_bytes > 0 for _ in range(15)]
    rounds = job("loop.stop()")
    report(f"{sum(released)} of 15 reclaims freed the cache, over {rounds} waiting kernels")
    assert rounds > 0
    assert any(released)
