"""Two ordinary users' PyTorch jobs, through user.sock and the queue."""

import importlib.util
import sys

import pytest

from support import GIB, wait_until
from support.users import users_of

PROGRAM = """
import os, torch
print(os.getuid(), int(torch.ones(GIB, device='cuda').sum()), flush=True)
input()
""".replace("GIB", str(GIB))


@pytest.mark.timeout(120)
def test_the_second_runs_when_the_first_has_ended(api, daemon, machine):
    if machine.simulated or not importlib.util.find_spec("torch"):
        pytest.skip("it needs PyTorch, which does not run on the simulator")
    api.leave_available(8 * GIB)
    with users_of(machine, daemon, 2) as (ann, bob):
        line = "run --memory 6GiB --wait 2m --"
        first = ann.start_cli(line, sys.executable, "-c", PROGRAM)
        assert first.stdout.readline() == f"{ann.uid} {GIB}\n", first.communicate()
        second = bob.start_cli(line, sys.executable, "-c", PROGRAM)
        wait_until(api.queue)
        assert bob.name in ann.cli("queue")
        assert "belongs to" in ann.cli(f"lease delete {api.queue()[0]}", code=5)
        assert first.communicate("\n") == ("", "")
        output, errors = second.communicate("\n")
        assert (output, "number 1 in the queue" in errors) == (f"{bob.uid} {GIB}\n", True), errors
        assert (first.returncode, second.returncode) == (0, 0)
