"""The chart's DRA driver over simulated nodes, with the stock scheduler."""

import contextlib
import copy
import json
import re
import subprocess
from uuid import uuid4

import yaml

from support import wait_until
from support.certificates import project
from support.cluster import Cluster, render
from support.job import Job
from support.kubelet_api import Plugin
from support.scheduling import EXAMPLES, node_object
from support.tools import ROOT

TEMPLATE, POD = yaml.safe_load_all((EXAMPLES / "claim.yaml").read_text())
RESOURCES = "/apis/resource.k8s.io/v1"


def request(memory, name="gpu", device_class="gpukeeper", **more):
    exactly = {"deviceClassName": device_class, **more}
    exactly |= {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {"name": name, "exactly": exactly}


def config(*requests, **parameters):
    return {"requests": requests, "opaque": {"driver": "gpukeeper", "parameters": parameters}}


def claim_and_pod(name, *requests, node=None, configs=()):
    """The example's pod, with a claim of its own name."""
    metadata = {"name": name, "namespace": "default"}
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata}
    claim["spec"] = {"devices": {"requests": requests, "config": configs}}
    pod = copy.deepcopy(POD) | {"metadata": metadata}
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    pod["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node} if node else {}
    return claim, pod


def results_of(claim):
    return claim["status"]["allocation"]["devices"]["results"]


class DraCluster(Cluster):
    """With the chart, and the scheduler and the controller of claims as they come."""

    def install(self, names, shares=True, values=None):
        gates = f"--feature-gates=DRAConsumableCapacity={shares},DRAAdminAccess=true"
        self.start(gates)
        self.objects = render(self.folder, {"dra": {"enabled": True, **(values or {})}})
        namespace = yaml.safe_load((ROOT / "deploy/manifests/namespace.yaml").read_text())
        self.apply(namespace, *self.objects.values())
        self.apply(*(node_object(name, shared=False) for name in names))
        flags = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", gates]
        self.run("kube-scheduler", *flags)
        self.run("kube-controller-manager", *flags, "--controllers=resourceclaim-controller")

    def account(self, node):
        """The folder that the kubelet would give the driver on that node."""
        bound = ["--bound-object-kind=Node", f"--bound-object-name={node}"]
        token = self.kubectl("create", "token", "gpukeeper-dra", "-n", "gpukeeper", *bound)
        files = {"token": token.encode(), "ca.crt": (self.folder / "apiserver.crt").read_bytes()}
        return project(self.folder / f"account-{node}", files)

    def claims(self):
        listed = self.read(f"{RESOURCES}/namespaces/default/resourceclaims")["items"]
        return {claim["metadata"]["name"]: claim for claim in listed}

    def allocated(self):
        return {n: c for n, c in self.claims().items() if "allocation" in c.get("status", {})}

    def allocate(self, name, *requests, **options):
        self.apply(*claim_and_pod(name, *requests, **options))
        return wait_until(lambda: self.allocated().get(name), 60)

    def allocate_again(self, name, claim):
        """A new claim with the same allocation, whether or not there is room for it."""
        twin, _ = claim_and_pod(name, *claim["spec"]["devices"]["requests"])
        self.apply(twin)
        status = {"allocation": copy.deepcopy(claim["status"]["allocation"])}
        for result in results_of({"status": status}):
            if "shareID" in result:
                result["shareID"] = str(uuid4())
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        self.kubectl("patch", "resourceclaim", name, "-n", "default", *patch)
        return self.allocated()[name]

    def is_unschedulable(self, name):
        pod = self.read(f"/api/v1/namespaces/default/pods/{name}")
        return "cannot allocate all claims" in str(pod["status"]) and "nodeName" not in pod["spec"]

    def remove(self, *names):
        """Pods and their claims, by default all."""
        for kind in ("pods", "resourceclaims"):
            self.kubectl("delete", kind, "-n", "default", "--force", *names or ["--all"])

    def slices(self, node):
        query = f"fieldSelector=spec.nodeName={node},spec.driver=gpukeeper"
        return self.read(f"{RESOURCES}/resourceslices?{query}")["items"]

    def devices(self, node):
        """The GPUs in the node's slices, by UUID."""
        listed = [d for each in self.slices(node) for d in each["spec"].get("devices") or []]
        devices = [d for d in listed if not d["name"].startswith("placeholder-")]
        return {d["attributes"]["uuid"]["string"]: d for d in devices}

    def offered(self, node):
        """Each device's capacity, by UUID."""
        return {uuid: d["capacity"]["memory"]["value"] for uuid, d in self.devices(node).items()}

    def given_whole(self, node):
        """The UUIDs of the GPUs that claims cannot share."""
        return [uuid for uuid, d in self.devices(node).items() if not d["allowMultipleAllocations"]]

    def warnings(self, reason):
        events = self.read(f"/api/v1/events?fieldSelector=reason={reason}")["items"]
        return "\n".join(event["message"] for event in events)


class DraNode(contextlib.AbstractContextManager):
    """A simulated machine with its daemon and its driver. On leaving, that must stop cleanly."""

    def __init__(self, cluster, name, machine, start_daemon, folder):
        self.cluster, self.name, self.machine, self.folder = cluster, name, machine, folder
        self.kubelet_dir, self.cdi_dir = folder / "kubelet", folder / "cdi"
        self.uuids = [gpu.uuid for gpu in machine.gpus()]
        self.process = self.daemon = None
        self._start_daemon = start_daemon
        self._account = cluster.account(name)
        (self.kubelet_dir / "plugins_registry").mkdir(parents=True)
        output = [machine.package.cli, "install-agent", folder / "agent"]
        subprocess.run(output, check=True, capture_output=True)
        self.write_nvidias_spec()

    def write_nvidias_spec(self):
        """With the simulator as the driver's files."""
        libraries = self.machine.package.root / "lib/gpukeeper/sim"
        mounts = [
            {"hostPath": str(path), "containerPath": target, "options": ["bind"]}
            for path, target in {
                libraries: "/usr/local/nvidia/lib64",
                self.machine.folder: "/gpus",
            }.items()
        ]
        devices = [
            {"name": uuid, "containerEdits": {"env": [f"CUDA_VISIBLE_DEVICES={uuid}"]}}
            for uuid in self.uuids
        ]
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
        spec["containerEdits"] = {"mounts": mounts, "env": ["GPUKEEPER_SIM_DIR=/gpus"]}
        self.cdi_dir.mkdir(exist_ok=True)
        (self.cdi_dir / "nvidia.yaml").write_text(yaml.safe_dump(spec))

    def start_daemon(self, *flags):
        self.daemon = self._start_daemon(
            self.machine, *flags, folder=self.daemon and self.daemon.folder
        )
        self.api = self.daemon.once_ready().admin

    def start_driver(self, *flags):
        pod = self.cluster.objects["DaemonSet", "gpukeeper"]["spec"]["template"]["spec"]
        here = {
            "node_name": self.name,
            "server": self.daemon.socket,
            "kube_api": self.cluster.url,
            "kube_account_dir": self._account,
            "kubelet_dir": self.kubelet_dir,
            "cdi_dir": self.cdi_dir,
            "nvidia_cdi_dirs": self.cdi_dir,
            "host_agent_dir": self.folder / "agent",
            "host_runtime_dir": self.daemon.folder,
        }
        flags = [*pod["containers"][1]["args"], *(f"--{k}={v}" for k, v in here.items()), *flags]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([self.machine.package.dra, *flags], stderr=log)
        wait_until(lambda: "for the kubelet" in self.log() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log()
        self.kubelet = Plugin(self.kubelet_dir)

    def await_offer(self, *capacities):
        """In the GPUs' order, and None for one that is not offered."""
        wanted = {uuid: size for uuid, size in zip(self.uuids, capacities, strict=True) if size}
        wait_until(
            lambda: self.cluster.slices(self.name) and self.cluster.offered(self.name) == wanted, 40
        )

    def kill_driver(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def leases(self):
        return list(self.api.ListLeases().leases)

    def files(self):
        """What the driver has written for claims, with their contents."""
        paths = [*self.cdi_dir.glob("gpukeeper*"), *self.kubelet_dir.glob("plugins/*/claims/*")]
        contents = {}
        for path in paths:
            # The driver may be removing it just now.
            with contextlib.suppress(FileNotFoundError):
                contents[path] = path.read_text()
        return contents

    def prepared(self, claim):
        """The CDI devices for its containers."""
        (answer,) = self.kubelet.prepare(claim)
        assert answer.error == ""
        return [name for device in answer.devices for name in device.cdi_device_ids]

    def variables(self, cdi_devices):
        """What a container with these devices gets, less the paths that are only in there."""
        specs = [json.loads(path.read_text()) for path in self.cdi_dir.glob("*.json")]
        edits = {
            f"{s['kind']}={d['name']}": d["containerEdits"] for s in specs for d in s["devices"]
        }
        ours = [edits[name] for name in cdi_devices if name.startswith("gpukeeper/")]
        uuids = dict.fromkeys(n.split("=")[1] for n in cdi_devices if n.startswith("nvidia.com/"))
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
        variables |= dict(entry.split("=", 1) for each in ours for entry in each["env"])
        return {name: value for name, value in variables.items() if not value.startswith("/")}

    def job(self, cdi_devices):
        return Job(self.machine, self.daemon.agent_socket, **self.variables(cdi_devices))

    def __exit__(self, *_):
        if self.process.poll() != -9:
            self.process.terminate()
            try:
                assert self.process.wait(60) == 0, self.log()
            finally:
                self.process.kill()
        assert not re.search("Sanitizer|runtime error|answered 4(03|22)", self.log()), self.log()


@contextlib.contextmanager
def dra_nodes(cluster, simulate, start_daemon, new_folder):
    """Yields a function that starts a node with GPUs of 10 GiB, and waits for its slice."""
    with contextlib.ExitStack() as stack:
        stack.callback(cluster.kubectl, "delete", "resourceslices,events", "--all", "-A")
        stack.callback(cluster.remove)

        def start(name="a", gpus=1, daemon_flags=(), offer="10Gi"):
            machine = simulate(f"--gpus={gpus}", "--memory=10GiB")
            node = DraNode(cluster, name, machine, start_daemon, new_folder())
            node.start_daemon(*daemon_flags)
            stack.enter_context(node).start_driver()
            node.await_offer(*[offer] * gpus)
            return node

        yield start
