"""The pool, limit and advice calls inside a workload."""

import errno
import subprocess

import pytest

from support import GIB, MIB, wait_until
from support.api import enum_name, outcome, refused
from support.job import START, failures, harmless_calls, job_environment, pestering

NOT_ALLOWED_BY_WORKLOAD = ("PERMISSION_DENIED", "NOT_ALLOWED_BY_WORKLOAD")


def ids(resources):
    return [resource.name.rpartition("/")[2] for resource in resources]


def test_a_workloads_context_appears_beside_hosted_ones(api, context, job):
    process = api.GetProcess(name=job.name)
    hosted, found = api.ListContexts(parent="devices/0").contexts
    assert (hosted.name, hosted.process) == (context, "")
    assert found.name.endswith("/contexts/pid-" + process.name.partition("/")[2])
    assert (found.process, found.pid, enum_name(found, "state")) == (process.name, job.pid, "READY")
    assert api.GetContext(name=job.context) == found
    assert process.devices[0].context == found.name


def test_the_agent_makes_no_context_and_keeps_none_alive(api, machine, start_job):
    job = start_job("from driver import *; call('cuInit', 0)")
    for _ in range(2):
        for method, fields in harmless_calls(api, job):
            outcome(getattr(api, method), **fields)
        assert "no primary context" in api.ReclaimMemory(name=job.name).note
        assert machine.context_pids() == set()
        job("start()")
        api.GetLimits(name=f"{job.context}/limits")
        job("call('cuDevicePrimaryCtxRelease_v2', 0)")
    assert machine.context_pids() == set()


def test_its_default_pool(api, machine, job):
    job("live = filled(MIB); pool = cache(GIB)")
    name = f"{job.context}/pools/default"
    before = machine.used_bytes()
    assert api.TrimPool(name=name).released_bytes == GIB == before - machine.used_bytes()
    api.UpdatePool(pool={"name": name, "release_threshold_bytes": 5})
    assert job("x = c_uint64(); call('cuMemPoolGetAttribute', pool, 4, byref(x)); x.value") == 5
    assert job("holds(live)")


def test_a_current_pool_of_its_own(api, job):
    job("call('cuDeviceSetMemPool', 0, cache(GIB, new_pool()))")
    assert ids(api.ListPools(parent=job.context).pools) == ["default", "current"]
    with refused("FAILED_PRECONDITION", "IN_USE"):
        api.SetCurrentPool(name=f"{job.context}/pools/default")
    assert (
        api.TrimPool(name=f"{job.context}/pools/current", keep_bytes=256 * MIB).released_bytes
        == 768 * MIB
    )
    assert api.ReclaimMemory(name=job.name).released_bytes == 256 * MIB


def test_its_managed_allocations_are_found_and_advised(api, job):
    sizes = [1, 100, 513, MIB, MIB + 1, 3 * MIB]
    job(f"addresses = [managed(size) for size in {sizes}]; filled(MIB)")
    job("call('cuMemFree_v2', addresses[1])")
    found = {
        buffer.size_bytes: buffer.name for buffer in api.ListBuffers(parent=job.context).buffers
    }
    assert sorted(found) == [size for size in sizes if size != 100]

    name = found[3 * MIB]
    api.AdviseBuffer(name=name, advice="SET_READ_MOSTLY", length_bytes=MIB)
    api.AdviseBuffer(name=name, advice="SET_PREFERRED_LOCATION", location="host")
    api.PrefetchBuffer(name=name, location="devices/0")
    assert job("advice(addresses[-1], MIB), advice(addresses[-1], 3 * MIB)") == [
        [1, -1, 0],
        [0, -1, 0],
    ]
    # Another may take its address, but not its name.
    job("call('cuMemFree_v2', addresses[-1]); managed(3 * MIB)")
    with refused("NOT_FOUND"):
        api.AdviseBuffer(name=name, advice="SET_READ_MOSTLY")


def test_what_is_the_workloads_own_is_refused_whatever_it_allows(api, start_job):
    job = start_job(f"{START}; managed(MIB)", GPUKEEPER_ALLOW="synchronize,limits,reclaim,suspend")
    buffer = api.ListBuffers(parent=job.context).buffers[0].name
    for method, fields in (
        ("ResetContext", {"name": job.context}),
        ("DeleteContext", {"name": job.context}),
        ("CreatePool", {"parent": job.context}),
        ("DeletePool", {"name": f"{job.context}/pools/current"}),
        ("CreateBuffer", {"parent": job.context, "buffer": {"size_bytes": 1}}),
        ("ReadBuffer", {"name": buffer}),
        ("WriteBuffer", {"name": buffer, "data": b"x"}),
        ("DeleteBuffer", {"name": buffer}),
    ):
        with refused(*NOT_ALLOWED_BY_WORKLOAD, saying="its own"):
            getattr(api, method)(**fields)


def test_synchronize_and_limits_need_consent(api, job, start_job):
    def update(target):
        return api.UpdateLimits(
            limits={"name": f"{target.context}/limits", "stack_size_bytes": 2048}
        )

    with refused(*NOT_ALLOWED_BY_WORKLOAD, saying="'synchronize' in GPUKEEPER_ALLOW"):
        api.SynchronizeContext(name=job.context)
    with refused(*NOT_ALLOWED_BY_WORKLOAD, saying="'limits'"):
        update(job)
    assert job("get('cuCtxGetLimit', 0)") == 1024

    willing = start_job(GPUKEEPER_ALLOW=" Limits, synchronize,reclaims")
    api.SynchronizeContext(name=willing.context)
    assert update(willing).stack_size_bytes == willing("get('cuCtxGetLimit', 0)") == 2048
    agent = api.GetProcess(name=willing.name).agent
    assert (agent.allowed, agent.unknown_permissions) == (["synchronize", "limits"], ["reclaims"])


def test_the_drivers_capture_hazards(job):
    job("pool = cache(MIB); address = managed(MIB)")
    for call, safe_if_relaxed in (
        ("'cuMemPoolTrimTo', pool, 0", True),
        ("'cuCtxSynchronize'", False),
    ):
        survives = [
            job(f"capture = Capture(); from_another_thread({relaxed}, {call}); capture.replays()")
            for relaxed in (False, True)
        ]
        assert survives == [False, safe_if_relaxed]


def test_no_other_call_breaks_a_capture(api, job):
    job("managed(MIB)")
    calls = harmless_calls(api, job)
    assert len(calls) == 18
    for method, fields in calls:
        job("cache(64 * MIB); capture = Capture()")
        getattr(api, method)(**fields)
        assert job("capture.replays()"), method


def test_frees_that_nobody_has_waited_for_are_reclaimed_too(api, machine, job):
    job("live = get('cuMemAllocAsync', GIB, None); call('cuMemsetD8_v2', live, 7, 4096)")
    job("capture = Capture(after_freeing=2 * GIB)")
    pool = f"{job.context}/pools/default"
    before = machine.used_bytes()
    assert api.TrimPool(name=pool).released_bytes == 0
    assert api.ReclaimMemory(name=job.name).released_bytes == 2 * GIB
    # On hardware the driver has kept 2 MiB more afterwards, outside the pool.
    assert before - machine.used_bytes() == pytest.approx(2 * GIB, abs=2 * machine.precision)
    assert api.GetPool(name=pool).reserved_peak_bytes == 3 * GIB
    assert job("capture.replays(), holds(live)") == [True, True]


CHURN = {
    "buffers": "address = managed(MIB + 1); linger(5); call('cuMemFree_v2', address)",
    "pools": "pool = cache(MIB, new_pool()); call('cuDeviceSetMemPool', 0, pool); "
    "linger(0.5); call('cuMemPoolDestroy', pool)",
    "contexts": "linger(200); call('cuDevicePrimaryCtxRelease_v2', 0); start()",
}


@pytest.mark.parametrize("what", CHURN)
def test_the_workload_may_free_what_a_call_looks_at(api, start_job, what):
    job = start_job("import random, time; from driver import *; call('cuInit', 0)")
    job("def linger(ms): time.sleep(random.random() * ms / 1000)")
    job(f"def step(): {CHURN[what]}\nchurn = Repeating(step)")
    with pestering(api, job) as outcomes:
        wait_until(lambda: len(outcomes) > 2000 and job("churn.rounds") > 10, 90)
    job("churn.stop(); start()")
    assert job("holds(filled(MIB))")
    assert not api.GetProcess(name=job.name).agent.HasField("error")
    assert all("NOT_FOUND" in error for _, error in failures(outcomes)), failures(outcomes)


def test_workloads_start_and_end_unharmed_while_they_are_called(api, start_job):
    for _ in range(5):
        job = start_job("from driver import *")
        with pestering(api, job) as outcomes:
            job("start(); managed(MIB)")
            wait_until(lambda: any(method == "GetBuffer" for method, _ in outcomes))
            job.finish()


@pytest.mark.parametrize("with_agent", [True, False])
def test_the_c_header(api, daemon, machine, package, with_agent):
    variables = job_environment(package, with_agent and daemon.agent_socket)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(machine.command(package.registering_job), env=variables, **pipes) as job:
        returned = [int(word) for word in job.stdout.readline().split()]
        name, context = f"processes/{job.pid}", f"devices/0/contexts/pid-{job.pid}"
        if with_agent:
            assert returned == [1, 2, 3, 4, -errno.EEXIST, -errno.EINVAL, -errno.EINVAL]
            assert ids(api.ListPools(parent=context).pools) == ["default", "own"]
            buffers = api.ListBuffers(parent=context).buffers
            assert [(enum_name(b, "kind"), b.size_bytes) for b in buffers] == [
                ("PLAIN", 32),
                ("MANAGED", 2 * MIB),
            ]
            assert ids(buffers) == ["bias", "weights"]
            assert api.GetProcess(name=name).reclaimable_bytes == 128 * MIB
            assert api.ReclaimMemory(name=name, validate_only=True).released_bytes == 192 * MIB
            (done,) = api.ReclaimMemory(name=name).processes
            assert {s.id: s.released_bytes for s in done.sources} == {
                "arena": 64 * MIB,
                "default": 0,
                "own": 128 * MIB,
            }
            assert done.before_used_bytes - done.after_used_bytes == 192 * MIB
        else:
            assert returned == [-errno.ENOSYS] * 7
        print(file=job.stdin, flush=True)
        assert job.stdout.readline() == "unregistered\n"
        if with_agent:
            assert ids(api.ListPools(parent=context).pools) == ["default"]
            assert ids(api.ListBuffers(parent=context).buffers)[0].startswith("managed-")
        print(file=job.stdin, flush=True)
    assert job.returncode == 0
