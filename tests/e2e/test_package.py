import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from support.cluster import CHART, helm
from support.machine import SimulatedMachine, output_of
from support.package import Package

pytestmark = pytest.mark.unsanitized

ROOT = Path(__file__).parents[2]
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so|ld-linux|linux-vdso")


def libraries_of(path):
    """Where each library beyond glibc's is found."""
    lines = [line for line in output_of(["ldd", path]).splitlines() if not GLIBC.search(line)]
    return [line.split(" => ")[1] for line in lines]


@pytest.fixture(scope="module")
def unpacked(new_folder):
    """What ./package makes, unpacked elsewhere."""
    output_of([ROOT / "package"])
    folder = new_folder() / "some where"
    folder.mkdir()
    output_of(["tar", "-xf", ROOT / "dist/gpukeeper.tar.gz", "-C", folder])
    return Package(folder / "gpukeeper")


@pytest.fixture
def without_toolchain():
    """A prefix that runs a command with the toolchain and the checkout hidden."""
    toolchains = Path(output_of([ROOT / "tools/prefix", "build"]).strip()).parent
    hide = 'cd / && mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh", toolchains, ROOT]
    listing = subprocess.run([*prefix, "ls", toolchains], capture_output=True)
    if listing.returncode != 0:
        pytest.skip("this machine allows no mount namespace in which to hide the toolchain")
    assert listing.stdout == b""
    return prefix


def test_the_executor_and_the_simulator_need_only_glibc(unpacked):
    for path in (
        unpacked.worker,
        unpacked.agent,
        unpacked.simulator,
        *unpacked.root.glob("lib/gpukeeper/sim/*.1"),
    ):
        assert libraries_of(path) == []


def test_the_agent_exports_only_its_entry_points_and_needs_glibc_2_28(unpacked):
    toolchain = output_of([ROOT / "tools/prefix", "build"]).strip()
    symbols = output_of([f"{toolchain}/bin/x86_64-conda-linux-gnu-nm", "-D", unpacked.agent])
    ours = ["register_buffer", "register_callback", "register_pool", "unregister"]
    assert re.findall(r"^\w+ \w (.*)", symbols, re.M) == [
        "InitializeInjection",
        *(f"gpukeeper_agent_{name}" for name in ours),
    ]
    assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", symbols))) <= 28


def test_it_brings_its_own_libraries(unpacked):
    for program in (unpacked.daemon, unpacked.cli, unpacked.root / "lib/libgpukeeper.so.0"):
        libraries = libraries_of(program)
        assert any("libgrpc" in path for path in libraries)
        assert all(path.startswith(str(unpacked.root)) for path in libraries), libraries


def test_the_client_has_no_server_or_driver_code(unpacked):
    for program in (unpacked.cli, unpacked.root / "lib/libgpukeeper.so.0"):
        assert not re.search(rb"libcuda|nvmlDeviceGetMemory|gpukeeper-worker", program.read_bytes())
    # Only the CLI loads NVML, to learn which GPUs a job can reach.
    assert b"libnvidia-ml" not in (unpacked.root / "lib/libgpukeeper.so.0").read_bytes()


def test_it_runs_with_the_toolchain_out_of_reach(
    unpacked, without_toolchain, new_folder, start_daemon
):
    machine = SimulatedMachine(unpacked, new_folder(), [])
    on_node = machine.command
    machine.command = lambda *words: [*without_toolchain, *on_node(*words)]
    cli = [*without_toolchain, unpacked.cli, "--server", start_daemon(machine).socket]
    assert "ready" in output_of([*cli, "context", "create"])
    assert "526.8 MiB" in output_of([*cli, "memory"])


def test_tls_works_with_the_toolchain_out_of_reach(unpacked, without_toolchain, new_folder):
    certificate, key = (new_folder() / "pem" for _ in range(2))
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=node"
    openssl = Path(sys.executable).with_name("openssl")
    output_of([openssl, *request.split(), "-out", certificate, "-keyout", key])

    node = unpacked.message("gpukeeper.v1.Node")(hostname="over-tls").SerializeToString()
    methods = {"GetNode": grpc.unary_unary_rpc_method_handler(lambda *_: node)}
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("gpukeeper.v1.DeviceService", methods)],
    )
    pair = (key.read_bytes(), certificate.read_bytes())
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair], pair[1], True))
    server.start()
    try:
        flags = [f"--server=127.0.0.1:{port}", "--tls-server-name=node", f"--tls-ca={certificate}"]
        flags += [f"--tls-cert={certificate}", f"--tls-key={key}"]
        assert "over-tls" in output_of([*without_toolchain, unpacked.cli, "node", *flags])
    finally:
        server.stop(None).wait()


def test_the_chart_in_the_package_renders_as_the_checkouts(unpacked, new_folder):
    def kinds_from(chart):
        done = helm(
            new_folder(), "template", "gpukeeper", chart, f"--values={chart}/values-gke.yaml"
        )
        assert done.returncode == 0, done.stderr
        return re.findall("^kind: .*", done.stdout, re.MULTILINE)

    assert "kind: DaemonSet" in kinds_from(CHART)
    assert kinds_from(unpacked.root / "share/gpukeeper/chart") == kinds_from(CHART)


def test_the_bundled_libraries_licences_are_listed(unpacked):
    index = (unpacked.root / "share/doc/gpukeeper/licenses/INDEX").read_text()
    for name in ("libgrpc", "libprotobuf", "openssl", "libcurl", "libstdcxx", "asio"):
        assert re.search(rf"^{name}-\S+: \S", index, re.M), name
