import time
from statistics import median

import pytest

from support import GIB, wait_until
from support.frameworks import CASES


@pytest.mark.parametrize("case", CASES)
def test_reclaiming_8_gib(api, start_with, report, case):
    module, code, variables, _ = CASES[case]
    job = start_with(module, code, **variables)

    def idle_seconds():
        return (
            time.time() - api.GetProcess(name=job.name).last_cuda_call_time.ToMilliseconds() / 1000
        )

    def reclaim_after(seconds):
        job("fill()")
        wait_until(lambda: idle_seconds() >= seconds)
        began = time.perf_counter()
        released = api.ReclaimMemory(name=job.name).released_bytes
        assert released >= 0.95 * 8 * GIB
        return 1000 * (time.perf_counter() - began)

    # Soon after a call, a framework's cache waits for NVML's next samples.
    times = {seconds: [reclaim_after(seconds) for _ in range(5)] for seconds in (2, 0.6, 0)}
    for seconds, each in times.items():
        report(f"{case}, idle {seconds} s: 8 GiB in {median(each):.1f} ms, at most {max(each):.1f}")
    assert max(times[2]) < 50
    assert max(times[0]) < 1000
