"""The image, run as the chart's DaemonSet says, beside the example workload."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from support import GIB, MIB, wait_until
from support.certificates import project
from support.cluster import render
from support.kubelet import Image, Kubelet, files_of
from support.machine import output_of
from support.pod import has_just_the_charts_capabilities
from support.tools import ROOT, tool

pytestmark = [pytest.mark.timeout(1000), pytest.mark.unsanitized]

# As the kubelet's: with no certificate, and believing any.
PROBE = """import ssl, sys, http.client
context = ssl._create_unverified_context()
link = http.client.HTTPSConnection(sys.argv[1], timeout=20, context=context)
link.request("GET", sys.argv[2])
sys.exit(link.getresponse().status != 200)"""


@pytest.fixture(scope="module")
def archive(new_folder):
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode != 0:
        pytest.skip("this machine allows no namespaces in which to run containers")
    path = new_folder() / "image.tar"
    output_of([ROOT / "deploy/image/build", path], 900)
    return path


def innermost(process):
    """The pid of the program that a container's runtime has started."""
    pid = process.pid
    while Path(f"/proc/{pid}/comm").read_text() == "bwrap\n":
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
    return pid


class Node:
    def __init__(self, folder, archive, kubelet, objects):
        self.folder, self.kubelet, self.objects = folder, kubelet, objects
        self.image = Image(archive, folder / "image")
        self.pod = objects["DaemonSet", "gpukeeper"]["spec"]["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}

    @contextlib.contextmanager
    def running(self, command, ready):
        """Yields its pid once it has said `ready`. It must end well."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as file:
            log = Path(file.name).read_text
            process = subprocess.Popen(command, stdout=file, stderr=file, cwd="/")
            try:
                wait_until(lambda: ready in log() or process.poll() is not None)
                assert process.poll() is None, log()
                pid = innermost(process)
                yield pid
                os.kill(pid, signal.SIGTERM)
                assert process.wait(20) == 0, log()
            finally:
                process.kill()

    def daemon(self):
        self.kubelet.initialize(self.pod, self.image)
        command = self.kubelet.command(self.pod, self.container, self.image)
        return self.running(command, "for admins")

    def workload(self, archive, package):
        """The example, with the simulator's sample job as its image and command."""
        pod = yaml.safe_load((ROOT / "deploy/examples/workload.yaml").read_text())["spec"]
        image = Image(archive, self.folder / "job")
        shutil.copy(package.simulator, image.root / "opt/gpukeeper/bin")
        job = ["gpukeeper-sim", "workload", "--live=1GiB", "--cached=4GiB"]
        command = self.kubelet.command(pod, pod["containers"][0] | {"command": job}, image)
        return self.running(command, "is ready")

    def passes(self, probe):
        get = self.container[probe]["httpGet"]
        assert get["scheme"] == "HTTPS"
        request = [sys.executable, "-c", PROBE, f"127.0.0.1:{self.ports[get['port']]}", get["path"]]
        return subprocess.run([*self.kubelet.in_network, *request]).returncode == 0

    def secret(self, role):
        return project(
            self.folder / role, files_of(self.objects["Secret", f"gpukeeper-{role}-tls"])
        )

    def grpcurl(self, role, method, **request):
        tls = ["-authority=gpukeeper", "-cacert=ca.crt", "-cert=tls.crt", "-key=tls.key"]
        call = [
            "-d",
            json.dumps(request),
            f"127.0.0.1:{self.ports['grpc']}",
            f"gpukeeper.v1.{method}",
        ]
        command = [*self.kubelet.in_network, tool("grpcurl", "grpcurl"), *tls, *call]
        return json.loads(output_of(command, cwd=self.secret(role)))

    def execute(self, *command):
        """In another container like the daemon's, which also has the viewer's Secret."""
        volume = {"name": "viewer", "secret": {"secretName": "gpukeeper-viewer-tls"}}
        mounts = [*self.container["volumeMounts"], {"name": "viewer", "mountPath": "/viewer"}]
        pod = self.pod | {"volumes": [*self.pod["volumes"], volume]}
        container = self.container | {"command": command, "args": [], "volumeMounts": mounts}
        return output_of(self.kubelet.command(pod, container, self.image))

    def process_with_agent(self):
        listed = self.grpcurl("viewer", "ProcessService/ListProcesses").get("processes", [])
        return next((process for process in listed if "agent" in process), None)


@pytest.fixture
def node(archive, machine):
    # Not under the tests' folder, which a workload's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="gk-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        machine.folder = shutil.move(machine.folder, folder / "gpus")
        objects = render(folder)
        with Kubelet(folder, machine, objects) as kubelet:
            yield Node(folder, archive, kubelet, objects)


def test_the_image_is_small(archive, report):
    report(f"The image is {archive.stat().st_size / MIB:.0f} MiB unpacked.")
    assert archive.stat().st_size < 64 * MIB


def test_it_passes_its_probes_and_answers_each_role_over_mutual_tls(node):
    with node.daemon() as pid:
        wait_until(lambda: node.passes("readinessProbe"))
        assert node.passes("livenessProbe")
        assert has_just_the_charts_capabilities(pid)
        assert node.grpcurl("viewer", "DeviceService/GetNode")["kubernetes_name"] == "node-1"
        node.grpcurl("admin", "DeviceService/ProbeDevice", name="devices/0")
        node.grpcurl("admin", "DeviceService/CordonDevice", name="devices/1", reason="loud fan")
        for role in ("viewer", "scheduler", "server"):
            with pytest.raises(AssertionError, match="PermissionDenied"):
                node.grpcurl(role, "DeviceService/UncordonDevice", name="devices/1")
        assert "10 GiB" in node.execute("gpukeeper", "memory", "-s127.0.0.1", "--tls-dir=/viewer")
    with node.daemon():
        assert "loud fan" in node.execute("gpukeeper", "devices", "1")


def test_it_has_the_extender_and_the_dra_driver_and_can_look_names_up(node):
    for program in ("gpukeeper-extender", "gpukeeper-dra"):
        assert node.execute(program, "--version").startswith(program)
    (node.image.root / "etc/hosts").write_text("127.0.0.1 daemons.test\n")
    with node.daemon():
        shown = node.execute("gpukeeper", "node", "--fleet=daemons.test", "--tls-dir=/viewer")
        assert re.search(r"node-1 .* serving", shown)


def test_a_workload_in_another_container_is_reclaimed_from_across_an_upgrade(
    node, archive, package, machine
):
    agent = node.kubelet.host / "opt/gpukeeper/agent/libgpukeeper_agent.so"
    with contextlib.ExitStack() as jobs:
        with node.daemon():
            assert "up to date" in node.kubelet.initialize(node.pod, node.image)
            # An earlier release's.
            agent.write_bytes(agent.read_bytes() + b"old")
            pid = jobs.enter_context(node.workload(archive, package))
            assert wait_until(node.process_with_agent)["pid"] == pid
            assert not Path(f"/proc/{pid}/root/run/gpukeeper/api.sock").exists()
        with node.daemon():
            assert agent.read_bytes() == package.agent.read_bytes()
            assert f"{agent.name} (deleted)" in Path(f"/proc/{pid}/maps").read_text()
            name = wait_until(node.process_with_agent)["name"]
            before = machine.process_bytes()[pid]
            reclaimed = node.grpcurl("scheduler", "ProcessService/ReclaimMemory", name=name)
            assert int(reclaimed["released_bytes"]) == 4 * GIB
            assert machine.process_bytes()[pid] == before - 4 * GIB
