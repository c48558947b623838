import re
import shutil

import pytest

from support.machine import SimulatedMachine, output_of
from support.package import Package

GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so|ld-linux|linux-vdso")


def libraries_of(path):
    """Where each library beyond glibc's is found."""
    lines = [line for line in output_of(["ldd", path]).splitlines() if not GLIBC.search(line)]
    return [line.split(" => ")[1] for line in lines]


def test_the_executor_and_the_simulator_need_only_glibc(package):
    if package.sanitized:
        pytest.skip("a sanitized build needs the sanitizers' libraries")
    for path in (package.worker, package.simulator, *package.root.glob("lib/gpukeeper/sim/*.1")):
        assert libraries_of(path) == []


def test_a_copy_runs_from_elsewhere_on_its_own_libraries(package, new_folder, start_daemon):
    copy = Package(shutil.copytree(package.root, new_folder() / "some where", symlinks=True))
    libraries = libraries_of(copy.daemon)
    assert any("libgrpc" in path for path in libraries)
    assert all(path.startswith(str(copy.root)) for path in libraries), libraries
    api = start_daemon(SimulatedMachine(copy, new_folder(), [])).admin
    assert api.state(api.CreateContext(parent="devices/0").name) == "READY"
