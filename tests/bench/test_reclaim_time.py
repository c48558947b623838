import time
from statistics import median

import pytest

from support import GIB
from support.frameworks import CASES


@pytest.mark.parametrize("case", CASES)
def test_reclaiming_8_gib(api, start_with, report, case):
    module, code, variables, _ = CASES[case]
    job = start_with(module, code, **variables)
    times = []
    for _ in range(5):
        job("fill()")
        began = time.perf_counter()
        released = api.ReclaimMemory(name=job.name).released_bytes
        times.append(1000 * (time.perf_counter() - began))
        assert released >= 0.95 * 8 * GIB
    report(f"{case}: 8 GiB in {median(times):.1f} ms, at worst {max(times):.1f}")
    assert max(times) < 50
