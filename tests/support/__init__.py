"""What the Python suites share."""

import time

KIB, MIB, GIB = 2**10, 2**20, 2**30
NEVER_RELEASE = 2**64 - 1
# What a lease keeps back for each of its processes.
FOR_THE_DRIVER = 32 * MIB


def wait_until(condition, seconds=20):
    """Returns the first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"the condition did not hold within {seconds} s"
        # A long wait polls less often, which leaves the cores to other tests.
        time.sleep(min(max(waited / 10, 0.02), 0.25))
    return value
