"""For tests in which jobs lend to each other."""

import time

from support import wait_until
from support.job import START

IDLE_AFTER = 0.3
FLAGS = (f"--idle_after={IDLE_AFTER}s", "--time_slice=2s")
BOTH = "reclaim,suspend"
BUSY = "; import time; loop = Repeating(lambda: (free_bytes(), time.sleep(0.01)))"


def with_data(size):
    return f"{START}; data = filled({size})"


def await_idle(api, *jobs):
    def is_idle(job):
        last_call = api.GetProcess(name=job.name).last_cuda_call_time.ToNanoseconds() / 1e9
        return time.time() - last_call > 2 * IDLE_AFTER

    wait_until(lambda: all(map(is_idle, jobs)))
