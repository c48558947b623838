"""What the chart's suites share: a control plane that makes a DaemonSet's pods, and its objects."""

import contextlib

import yaml

from support.cluster import Cluster
from support.tools import ROOT


def plain(kind, name, version="v1", labels=None, **rest):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}


NVIDIA_RUNTIME = plain("RuntimeClass", "nvidia", "node.k8s.io/v1", handler="nvidia")


def pod_spec(objects, kind="DaemonSet", name="gpukeeper"):
    return objects[kind, name]["spec"]["template"]["spec"]


class PrivilegedCluster(Cluster):
    """Allows privileged containers, as real clusters do."""

    def run(self, program, *flags):
        extra = ["--allow-privileged"] if program == "kube-apiserver" else []
        super().run(program, *flags, *extra)


@contextlib.contextmanager
def control_plane(folder):
    """With the chart's namespace and a DaemonSet controller, but no Job controller."""
    with PrivilegedCluster(folder) as cluster:
        cluster.start()
        cluster.apply(yaml.safe_load((ROOT / "deploy/manifests/namespace.yaml").read_text()))
        flags = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        cluster.run("kube-controller-manager", *flags, "--controllers=daemonset,garbagecollector")
        yield cluster


def daemon_pods(cluster):
    """The running ones, by node. Also does the scheduler's and the kubelet's parts."""
    running = {}
    for pod in cluster.read("/api/v1/namespaces/gpukeeper/pods")["items"]:
        name, affinity = pod["metadata"]["name"], pod["spec"]["affinity"]["nodeAffinity"]
        (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        (node,) = term["matchFields"][0]["values"]
        if "nodeName" not in pod["spec"]:
            binding = plain("Binding", name, target={"name": node})
            cluster.attempt("create", "--namespace=gpukeeper", "-f-", objects=[binding])
        elif "deletionTimestamp" in pod["metadata"]:
            cluster.attempt("delete", "--namespace=gpukeeper", "--force", "pod", name)
        else:
            running[node] = pod
    return running
