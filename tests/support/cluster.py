"""Kubernetes' own control plane on loopback, and Helm."""

import contextlib
import itertools
import json
import os
import secrets
import socket
import ssl
import subprocess
from http.client import HTTPSConnection
from pathlib import Path

import yaml

from support import wait_until
from support.certificates import Certificate
from support.machine import output_of
from support.tools import ROOT, tool

CHART = ROOT / "deploy/chart"


def free_ports(count):
    """Below the range that the kernel hands out, so that no other test is given one meanwhile."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])

    def is_free(port):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True

    candidates = secrets.SystemRandom().sample(range(1024, lowest), count + 100)
    return list(itertools.islice(filter(is_free, candidates), count))


def private_environment(folder):
    """Keeps Helm and kubectl from any cluster or settings of the user's."""
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": f"{folder}/kubeconfig"}


def helm(folder, *words, values=None):
    command = [tool("cluster", "helm"), *words, *(["--values=-"] if values else [])]
    options = {"env": private_environment(folder), "input": json.dumps(values), "timeout": 100}
    return subprocess.run(command, capture_output=True, text=True, **options)


def render(folder, values=None):
    """The chart's objects, by kind and name."""
    done = helm(folder, "template", "gpukeeper", CHART, "--namespace=gpukeeper", values=values)
    assert done.returncode == 0, done.stderr
    found = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


class Cluster(contextlib.ExitStack):
    """etcd and kube-apiserver. No node runs what it is given."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._token = secrets.token_hex()

    def start(self, *apiserver_flags):
        folder, token = self.folder, self._token
        client, peer, port = free_ports(3)
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        signer = Certificate()
        (folder / "accounts.key").write_bytes(signer.key)
        (folder / "accounts.crt").write_bytes(signer.pem)
        self.run(
            "etcd",
            *(f"--{kind}-client-urls={etcd}" for kind in ("listen", "advertise")),
            *(f"--{kind}-peer-urls={peers}" for kind in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peers}",
        )
        self.run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--cert-dir=.",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.crt",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *apiserver_flags,
        )
        self.url = f"https://127.0.0.1:{port}"
        server = {"server": self.url, "certificate-authority": "apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(config))
        wait_until(lambda: self.attempt("get", "--raw=/readyz").returncode == 0, 100)

    def run(self, program, *flags):
        """Until the cluster is closed."""
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen(
                [tool("cluster", program), *flags],
                cwd=self.folder,
                env=private_environment(self.folder),
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)

    def attempt(self, *words, objects=()):
        options = {
            "env": private_environment(self.folder),
            "input": "\n".join(map(json.dumps, objects)),
        }
        command = [tool("cluster", "kubectl"), *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)

    def kubectl(self, *words):
        return output_of([tool("cluster", "kubectl"), *words], env=private_environment(self.folder))

    def read(self, path):
        """From the API server directly, for polling: kubectl takes 0.1 s of CPU to start."""
        context = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        link = HTTPSConnection(self.url.removeprefix("https://"), timeout=60, context=context)
        with contextlib.closing(link):
            link.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            return json.load(link.getresponse())

    def get(self, *words):
        return json.loads(self.kubectl("get", "--namespace=gpukeeper", "--output=json", *words))

    def apply(self, *objects, flags=()):
        done = self.attempt("apply", "--validate=strict", "--filename=-", *flags, objects=objects)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def helm(self, *words, values=None):
        done = helm(self.folder, *words, "--namespace=gpukeeper", values=values)
        assert done.returncode == 0, done.stderr
        return done.stdout
