"""What the Python suites share."""

import time

KIB, MIB, GIB = 2**10, 2**20, 2**30
NEVER_RELEASE = 2**64 - 1


def wait_until(condition, seconds=20):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)
    return value
