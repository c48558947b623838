import time
from statistics import median

import pytest

from support.frameworks import TORCH


def seconds_for(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


@pytest.mark.timeout(300)
def test_a_suspension_against_the_drivers_checkpoint_alone(api, start_with, start_job, report):
    job = start_with("torch", TORCH, GPUKEEPER_ALLOW="suspend")
    name = api.full_name(job)
    tool = start_job("from driver import *; call('cuInit', 0)", agent=False)

    def driver(*steps):
        tool(f"for step in {steps}: checkpoint_step(step, {job.pid})")

    ways = {
        "ours": (lambda: api.SuspendProcess(name=name), lambda: api.ResumeProcess(name=name)),
        "alone": (lambda: driver("Lock", "Checkpoint"), lambda: driver("Restore", "Unlock")),
    }
    out, back = ({way: [] for way in ways} for _ in range(2))
    for turn in range(5):
        for way in sorted(ways, reverse=turn % 2 == 1):
            job("fill()")
            out[way].append(seconds_for(ways[way][0]))
            back[way].append(seconds_for(ways[way][1]))
            assert job("bool(live.min() == 7 == live.max())")
    ratio = median(out["alone"]) / median(out["ours"])
    for way in ways:
        each = ", ".join(f"{seconds:.2f}" for seconds in out[way])
        report(f"suspend, {way}: {median(out[way]):.2f} s ({each}), back {median(back[way]):.2f} s")
    report(f"suspend: {ratio:.2f} times as fast")
    assert ratio >= 5
