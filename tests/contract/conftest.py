import pytest

from support.machine import output_of


@pytest.fixture(scope="session")
def driver_answers(machine, package):
    """What this machine's driver says to driver-probe, which uses no code of gpukeeper's."""
    lines = output_of(machine.command(package.driver_probe)).splitlines()
    return dict(line.split(" = ") for line in lines)
