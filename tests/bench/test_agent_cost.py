"""What the idle agent costs a workload, beside the same workload without it."""

import re
import signal
from pathlib import Path
from statistics import median

import pytest

from support import KIB, MIB

pytestmark = pytest.mark.timeout(300)

TIMED = """
import time
def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
"""
STEPS = """
import torch
model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).cuda()
batch = torch.randn(2048, 2048, device="cuda")
def steps():
    for _ in range(10):
        model(batch).sum().backward()
    torch.cuda.synchronize()
steps()
"""
TINY_STEPS = """
import torch
count = torch.zeros(1, device="cuda")
def steps():
    for _ in range(500):
        count.add_(1)
    torch.cuda.synchronize()
steps()
"""


@pytest.fixture(autouse=True)
def real_gpu(machine):
    if machine.simulated:
        pytest.skip("costs on the simulator say nothing of hardware")


def agents_cpu_seconds(job):
    return sum(int((t / "schedstat").read_text().split()[0]) for t in job.agents_threads()) / 1e9


def test_start_up(package, start_job, report):
    def seconds(work, **options):
        job = start_job(TIMED + "import ctypes, driver", **options)
        taken = job(f"timed(lambda: {work})")
        job.finish()
        return taken

    pairs = [
        [seconds("driver.call('cuInit', 0)", agent=agent) for agent in (False, True)]
        for _ in range(15)
    ]
    without, with_agent = map(median, zip(*pairs, strict=True))
    # cuInit varies by more than the agent takes, so its share is also timed alone.
    alone = median(
        seconds(f"ctypes.CDLL('{package.agent}').InitializeInjection()") for _ in range(15)
    )
    report(
        f"cuInit: {1000 * without:.1f} ms, with the agent {1000 * with_agent:.1f}; "
        f"the agent's start alone {1000 * alone:.2f}"
    )
    assert alone < 0.005


def test_host_memory(api, start_job, report):
    def resident(job):
        return KIB * int(
            re.search(r"^Rss: +(\d+)", Path(f"/proc/{job.pid}/smaps_rollup").read_text(), re.M)[1]
        )

    without = median(resident(start_job(agent=False)) for _ in range(3))
    jobs = [start_job() for _ in range(3)]
    idle = median(map(resident, jobs)) - without
    api.ListProcesses()
    polled = median(map(resident, jobs)) - without
    report(f"the agent's resident memory: {idle // KIB} KiB idle, {polled // KIB} once polled")
    assert max(idle, polled) < 2 * MIB


def test_start_up_with_a_stalled_daemon(daemon, package, start_job, report):
    job = start_job(TIMED + "import ctypes")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        taken = job(f"timed(ctypes.CDLL('{package.agent}').InitializeInjection)")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    report(f"the agent's start with a stalled daemon: {1000 * taken:.0f} ms")
    assert taken < 1


def test_step_time(start_with, report):
    jobs = [start_with("torch", TIMED + STEPS, agent=agent) for agent in (False, True)]
    cpu = agents_cpu_seconds(jobs[1])
    pairs = [[job("timed(steps)") for job in jobs] for _ in range(40)]
    cpu = agents_cpu_seconds(jobs[1]) - cpu
    ratio = median(with_agent / without for without, with_agent in pairs)
    report(
        f"a step of {100 * median(pair[0] for pair in pairs):.2f} ms takes {ratio:.4f} times "
        f"as long with the agent, whose thread ran {1e6 * cpu:.0f} us"
    )
    assert ratio < 1.005


def test_step_time_with_tiny_kernels(daemon, package, start_with, report):
    # One process can be a few percent slower than its twin, so each is compared with itself.
    ratios = []
    for _ in range(3):
        socket = str(daemon.agent_socket)
        job = start_with("torch", TIMED + TINY_STEPS, agent=False, GPUKEEPER_AGENT_SOCKET=socket)
        assert job(f"from hooks import Hooks; hooks = Hooks('{package.agent}'); len(hooks.entries)")
        job("def turn(on): hooks.switch(on); count.add_(1); return timed(steps)")
        turns = job("[[turn(on) for on in (False, True, True, False)] for _ in range(300)]")
        ratios.append(median((b + c) / (a + d) for a, b, c, d in turns))
        job.finish()
    report(
        f"a tiny kernel of {1e6 * median(turn[0] for turn in turns) / 500:.2f} us takes "
        f"{median(ratios):.4f} times as long with the hooks: {[round(r, 4) for r in ratios]}"
    )
    assert median(ratios) < 1.01
