import collections
import contextlib
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from support import wait_until
from support.cli import Cli
from support.daemon import Daemon
from support.job import JOBS, START, Job
from support.machine import RealMachine, SimulatedMachine, output_of
from support.package import ASAN_OPTIONS, Package, sanitizer_runtime

figures = []


def pytest_addoption(parser):
    default = Path(__file__).parent.parent / "dist/gpukeeper"
    parser.addoption("--package", default=default, help="the unpacked package")
    parser.addoption("--simulator", action="store_true", help="use simulated GPUs")
    parser.addoption("--soak-rounds", type=int, default=2, help="how long each soak goes on")
    parser.addoption("--suspensions", type=int, default=5, help="for each busy program")
    parser.addoption("--soak-seed", type=int, default=1)
    parser.addoption("--record-release", action="store_true", help="rewrite the lists in released/")


def pytest_configure(config):
    root = Path(config.getoption("--package"))
    if not (root / "bin/gpukeeperd").exists():
        raise pytest.UsageError(f"{root} holds no package: run ./package, or give --package=FOLDER")
    if sanitizer_runtime(root):
        os.environ.setdefault("ASAN_OPTIONS", ASAN_OPTIONS)
    if not config.getoption("--simulator") and not shutil.which("nvidia-smi"):
        raise pytest.UsageError("this machine has no nvidia-smi: give --simulator to run without")


def pytest_collection_modifyitems(config, items):
    if sanitizer_runtime(Path(config.getoption("--package"))):
        left_out = [item for item in items if item.get_closest_marker("unsanitized")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    if hasattr(config, "workerinput"):
        # After the long files come those with the most tests, and last the short ones.
        counts = collections.Counter(item.path for item in items)
        items.sort(
            key=lambda item: (
                not item.get_closest_marker("long_file"),
                -counts[item.path],
                item.path,
            )
        )


def pytest_runtest_logreport(report):
    if report.when == "teardown":
        figures.extend(line for name, line in report.user_properties if name == "figure")


def pytest_terminal_summary(terminalreporter):
    for line in figures:
        terminalreporter.write_line(line)


@pytest.fixture
def report(request):
    """Adds a measured figure to the summary."""
    return lambda line: request.node.user_properties.append(("figure", line))


@pytest.fixture(scope="session")
def package(pytestconfig):
    return Package(Path(pytestconfig.getoption("--package")).resolve())


@pytest.fixture(scope="session")
def new_folder():
    """Makes folders whose paths are short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="gk-", dir="/tmp") as parent:
        yield lambda: Path(tempfile.mkdtemp(dir=parent))


@pytest.fixture(scope="session")
def python_site(package, new_folder):
    """A folder into which pip has installed the package's wheel."""
    if not importlib.util.find_spec("google.rpc"):
        pytest.skip("googleapis-common-protos is not installed")
    (wheel,) = (package.root / "share/gpukeeper/python").glob("*.whl")
    folder = new_folder()
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", f"--target={folder}"]
    output_of([*pip, wheel])
    return folder


@pytest.fixture
def start_script(machine, daemon, package, python_site):
    """Starts Python workloads without the agent, which can import gpukeeper."""
    with contextlib.ExitStack() as stack:

        def start(**variables):
            ours = {
                "PYTHONPATH": f"{JOBS}:{python_site}:{os.environ.get('PYTHONPATH', '')}",
                "GPUKEEPER_SERVER": str(daemon.socket),
            }
            ours["PATH"] = f"{package.root}/bin:{os.environ['PATH']}"
            job = stack.enter_context(Job(machine, None, **ours | variables))
            job("import gpukeeper")
            return job

        yield start


@pytest.fixture(scope="session")
def simulate(package, new_folder):
    """Makes simulated machines, from the flags of `gpukeeper-sim create`."""
    return lambda *flags: SimulatedMachine(package, new_folder(), flags)


@pytest.fixture(scope="session")
def machine(pytestconfig, package, simulate):
    if pytestconfig.getoption("--simulator"):
        return simulate("--gpus=2", "--memory=80GiB", "--reverse-cuda-order")
    return RealMachine(package)


@pytest.fixture
def start_daemon(new_folder):
    """Starts daemons, each of which must later stop cleanly."""
    with contextlib.ExitStack() as stack:

        def start(machine, *flags, folder=None):
            return stack.enter_context(Daemon(machine, folder or new_folder(), flags))

        yield start


@pytest.fixture
def daemon(start_daemon, machine):
    return start_daemon(machine).once_ready()


@pytest.fixture
def api(daemon):
    return daemon.admin


@pytest.fixture
def cli(package, daemon, tmp_path):
    return Cli(package, str(daemon.socket), tmp_path)


@pytest.fixture
def context(api):
    """The name of a new context on the first GPU."""
    return api.CreateContext(parent="devices/0", context_id="test").name


@pytest.fixture
def start_job(machine, daemon):
    """Starts Python workloads, each of which must later end unharmed."""
    with contextlib.ExitStack() as stack:

        def start(code=START, agent=True, **variables):
            job = stack.enter_context(Job(machine, agent and daemon.agent_socket, **variables))
            job(code)
            if agent and variables.get("GPUKEEPER_LEASE"):
                wait_until(lambda: daemon.admin.has_settled(job))
            return job

        yield start


@pytest.fixture
def job(start_job):
    """A workload with the agent, and a context on CUDA's first GPU."""
    return start_job()


@pytest.fixture
def start_with(machine, start_job):
    """As start_job, for code that needs a framework's module."""

    def start(module, code, **variables):
        if machine.simulated:
            pytest.skip("the CUDA runtime does not run on the simulator")
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
        job = start_job(code, **variables)
        job.may_log = True
        return job

    return start
