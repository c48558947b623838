import contextlib

import pytest

from support.world import World

pytestmark = pytest.mark.long_file


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", [1, 2])
def test_nothing_is_granted_twice_lost_or_stranded(seed, simulate, start_daemon, report):
    with contextlib.ExitStack() as stack:
        world = World(seed, simulate("--gpus=2", "--memory=10GiB"), start_daemon, stack)
        world.run(world.draw(world.weights(), 250))
    report(f"seed {seed}: {dict(sorted(world.seen.items()))}")
    assert world.seen.keys() >= {
        "grant",
        "refusal",
        "allocation",
        "SUSPEND",
        "crash",
        "expiry",
        "neighbour",
        "neighbour and crash",
    }
