"""Every RPC, among faults. --soak-rounds makes it long."""

import contextlib

import pytest

from support import KIB, wait_until
from support.lending_world import LendingWorld
from support.troubles import TroubledWorld

# Each wait has its own bound, and the rounds have theirs.
pytestmark = [pytest.mark.timeout(0), pytest.mark.long_file]


@pytest.fixture
def world(pytestconfig, simulate, start_daemon):
    with contextlib.ExitStack() as stack:
        world = TroubledWorld(pytestconfig.getoption("--soak-seed"), simulate, start_daemon, stack)
        yield world


@pytest.fixture
def rounds(pytestconfig):
    return range(pytestconfig.getoption("--soak-rounds"))


def test_no_lease_is_lost_and_no_job_harmed(world, rounds, package, report):
    for _ in rounds:
        world.round(daemon_dies=True)
    report(f"soak with dying daemons: {dict(sorted(world.seen.items()))}")
    assert world.succeeded == package.methods.keys()


def test_descriptors_threads_and_memory_stay_flat(world, rounds, package, report):
    daemon = world.daemon

    def measure():
        wait_until(lambda: not daemon.workers(), 60)
        return daemon.descriptor_count(), daemon.usage("Threads"), daemon.usage("RssAnon") // KIB

    def is_flat():
        descriptors, threads, memory = measure()
        # ASan keeps what is freed. Otherwise only the history grows, until it is full.
        grown = 0 if package.sanitized else memory - history[0][2]
        return descriptors <= history[0][0] and threads <= history[0][1] + 2 and grown <= 12

    world.round(daemon_dies=False)
    history = [measure()]
    try:
        for _ in rounds:
            world.round(daemon_dies=False)
            wait_until(is_flat, 60)
            history.append(measure())
    finally:
        shown = [*history[:: max(1, len(history) // 10)], measure()]
        report(f"soak, descriptors, threads and MiB over {len(history)} rounds: {shown}")


def test_jobs_that_lend_and_sleep_all_go_on(pytestconfig, simulate, start_daemon, rounds, report):
    with contextlib.ExitStack() as stack:
        world = LendingWorld(pytestconfig.getoption("--soak-seed"), simulate, start_daemon, stack)
        for _ in range(12 * len(rounds)):
            world.step()
        report(f"soak with lending: {world.seen()}")
        assert world.seen()["MEMORY_RETURNED"] >= 5
