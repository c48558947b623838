import time
from statistics import median

import pytest

from support import GIB
from support.frameworks import CASES


@pytest.mark.parametrize("case", CASES)
def test_reclaiming_8_gib(api, start_with, report, case):
    module, code, variables, _ = CASES[case]
    job = start_with(module, code, **variables)

    def reclaim():
        job("fill()")
        began = time.perf_counter()
        released = api.ReclaimMemory(name=job.name).released_bytes
        assert released >= 0.95 * 8 * GIB
        return 1000 * (time.perf_counter() - began)

    times = [reclaim() for _ in range(5)]
    report(f"{case}: 8 GiB in {median(times):.1f} ms, at most {max(times):.1f}")
    assert max(times) < 50
