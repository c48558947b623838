"""The chart's scheduler and extender over simulated nodes. The test plays the kubelet."""

import base64
import contextlib
import copy
import json
import re
import subprocess
from http.client import HTTPSConnection

import yaml

from support import wait_until
from support.certificates import project, ssl_context
from support.cluster import free_ports, render
from support.job import Job
from support.pod import put_in_pod
from support.tools import ROOT

VALUES = {"scheduler": {"enabled": True, "image": "kube-scheduler:test"}}
EXAMPLES = ROOT / "deploy/examples"
NOTEBOOK = yaml.safe_load((EXAMPLES / "notebook.yaml").read_text())
SERVER = yaml.safe_load((EXAMPLES / "inference-server.yaml").read_text())["spec"]["template"]


def node_object(name, shared=True, **resources):
    room = {"cpu": "64", "memory": "512Gi", "pods": "200", **resources}
    labels = {"kubernetes.io/hostname": name} | ({"gpukeeper/shared": "true"} if shared else {})
    metadata = {"name": name, "labels": labels}
    status = {"capacity": room, "allocatable": room}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def pod_object(name, memory=None, agent=False, spec=None, **annotations):
    """One of the examples, with other annotations."""
    annotations |= {"memory": memory} if memory is not None else {}
    metadata = {"name": name, "namespace": "default"}
    metadata["annotations"] = {
        f"gpukeeper/{key.replace('_', '-')}": value for key, value in annotations.items()
    }
    spec = copy.deepcopy((NOTEBOOK if agent else SERVER)["spec"]) | (spec or {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Installation:
    """What the chart gives the scheduler's pod and the daemons, as files."""

    def __init__(self, cluster):
        self.cluster, self.root = cluster, cluster.folder / "etc"
        self.objects = render(cluster.folder, VALUES)
        cluster.apply(
            yaml.safe_load((ROOT / "deploy/manifests/namespace.yaml").read_text()),
            {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
            | {"metadata": {"name": "nvidia"}},
            *self.objects.values(),
        )
        for holder in ("server", "viewer", "scheduler", "extender"):
            project(self.root / holder, self.files(holder))
        policy = self.objects["ConfigMap", "gpukeeper-policy"]["data"]["policy"]
        (self.root / "policy").write_text(policy)
        self.daemon_flags = [f"--tls_dir={self.root}/server", f"--policy={self.root}/policy"]

        self.pod = self.objects["Deployment", "gpukeeper-scheduler"]["spec"]["template"]["spec"]
        account = self.pod["serviceAccountName"]
        self.token = cluster.kubectl("create", "token", account, "--namespace=gpukeeper").strip()
        authority = (cluster.folder / "apiserver.crt").read_bytes()
        project(self.root / "account", {"token": self.token.encode(), "ca.crt": authority})
        (self.port,) = free_ports(1)

    def files(self, holder):
        secret = self.objects["Secret", f"gpukeeper-{holder}-tls"]
        return {name: base64.b64decode(data) for name, data in secret["data"].items()}

    def _here(self, text):
        return text.replace("/etc/gpukeeper", str(self.root)).replace(":9472", f":{self.port}")

    def arguments(self, container):
        (found,) = [each for each in self.pod["containers"] if each["name"] == container]
        return [self._here(word) for word in found["args"]]

    def start_scheduler(self):
        kubeconfig = json.loads((self.cluster.folder / "kubeconfig").read_text())
        kubeconfig["users"][0]["user"]["token"] = self.token
        (self.cluster.folder / "scheduler.kubeconfig").write_text(json.dumps(kubeconfig))
        text = self.objects["ConfigMap", "gpukeeper-scheduler"]["data"]["config.yaml"]
        config = yaml.safe_load(self._here(text))
        config["clientConnection"] = {"kubeconfig": f"{self.cluster.folder}/scheduler.kubeconfig"}
        project(self.root / "config", {"config.yaml": yaml.safe_dump(config).encode()})
        self.cluster.run("kube-scheduler", *self.arguments("kube-scheduler"), "--secure-port=0")

    def pods(self):
        listed = self.cluster.read("/api/v1/namespaces/default/pods")
        return {pod["metadata"]["name"]: pod for pod in listed["items"]}

    def delete_pods(self, *names):
        self.cluster.kubectl("delete", "pods", "-n", "default", "--force", *names or ["--all"])


class Extender(contextlib.AbstractContextManager):
    """On leaving, it must stop cleanly."""

    def __init__(self, installation, package, daemons, log, more_flags=()):
        self._installation, self._log, self._killed = installation, log, False
        flags = installation.arguments("extender")
        flags += [f"--fleet={','.join(daemon.tls_address for daemon in daemons)}"]
        flags += [f"--kube_api={installation.cluster.url}"]
        flags += [f"--kube_account_dir={installation.root}/account"]
        with log.open("w") as file:
            self.process = subprocess.Popen([package.extender, *flags, *more_flags], stderr=file)
        try:
            wait_until(lambda: "daemons answer" in self.log() or self.process.poll(), 60)
            assert self.process.poll() is None, self.log()
            wait_until(lambda: self.call("/readyz")[0] == 200)
        except AssertionError:
            self.process.kill()
            raise

    def log(self):
        return self._log.read_text()

    def connect(self, files=None):
        context = ssl_context(files or self._installation.files("scheduler"))
        return HTTPSConnection("127.0.0.1", self._installation.port, timeout=60, context=context)

    def call(self, path, body=None, files=None):
        with contextlib.closing(self.connect(files)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def kill(self):
        self._killed = True
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0 or self._killed, self.log()
        finally:
            self.process.kill()
        assert not re.search("Sanitizer|runtime error|answered 403", self.log()), self.log()


@contextlib.contextmanager
def container_of(pod, machine, daemon):
    """A job with the pod's environment. The daemon needs its own mount namespace."""
    variables = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        value = pod["metadata"]["annotations"][path.split("'")[1]] if path else variable["value"]
        variables[variable["name"]] = value
    # NVIDIA's runtime would hide the others.
    variables["CUDA_VISIBLE_DEVICES"] = variables.pop("NVIDIA_VISIBLE_DEVICES")
    socket = variables.pop("CUDA_INJECTION64_PATH", None) and daemon.agent_socket
    with Job(machine, socket, **variables) as job:
        put_in_pod(daemon, job.pid, pod["metadata"]["uid"])
        yield job
