"""Each platform's values file on a node like that platform's, and kube-scheduler's probes."""

import contextlib
import json
import ssl
from http.client import HTTPSConnection

import pytest
import yaml

from support import wait_until
from support.certificates import project
from support.chart import NVIDIA_RUNTIME, control_plane, daemon_pods, plain, pod_spec
from support.cluster import CHART, free_ports, helm, render
from support.tools import ROOT

pytestmark = [pytest.mark.timeout(1000), pytest.mark.unsanitized]

LINUX = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
ARM = {"kubernetes.io/arch": "arm64"}
OPERATOR = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.deploy.container-toolkit": "true"}
GKE = "cloud.google.com/gke-accelerator"
KARPENTER = "karpenter.k8s.aws/instance-gpu-manufacturer"

# Whether it has the RuntimeClass, its GPU taint's value, and the labels of the nodes that must
# get a daemon and of those that must not.
PLATFORMS = {
    "gpu-operator": (True, "present", [OPERATOR], [{}]),
    "gpu-operator-nri": (False, "present", [OPERATOR], [{}]),
    "gke": (
        False,
        "present",
        [{GKE: "nvidia-l4"}, {GKE: "nvidia-h100-80gb"}],
        [{}, {GKE: "nvidia-gb200"} | ARM],
    ),
    "eks": (
        False,
        "true",
        [{"nvidia.com/gpu.present": "true"}, {KARPENTER: "nvidia"}],
        [{}, {KARPENTER: "amd"}, {KARPENTER: "nvidia"} | ARM],
    ),
    "k3s": (True, None, [{}], [ARM]),
}
SCHEDULER = {"scheduler": {"enabled": True, "image": "kube-scheduler:test"}}


def values_of(platform):
    return yaml.safe_load((CHART / f"values-{platform}.yaml").read_text())


@pytest.fixture(scope="module")
def cluster(new_folder):
    with control_plane(new_folder()) as cluster:
        yield cluster


def test_every_values_file_is_tested():
    assert {path.stem.removeprefix("values-") for path in CHART.glob("values-*")} == set(PLATFORMS)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_just_the_platforms_gpu_nodes_get_a_daemon(cluster, platform):
    has_runtime_class, taint, wanted, unwanted = PLATFORMS[platform]
    taints = [{"key": "nvidia.com/gpu", "value": taint, "effect": "NoSchedule"}] if taint else []
    nodes = [
        plain("Node", f"{platform}-{index}", labels=LINUX | labels, spec={"taints": taints})
        for index, labels in enumerate(wanted + unwanted)
    ]
    expected = {node["metadata"]["name"] for node in nodes[: len(wanted)]}
    values = f"--values={CHART}/values-{platform}.yaml"
    assert helm(cluster.folder, "lint", "--strict", CHART, values).returncode == 0
    with contextlib.ExitStack() as undo:
        undo.callback(cluster.kubectl, "delete", "nodes,runtimeclasses", "--all")
        cluster.apply(*nodes, *([NVIDIA_RUNTIME] if has_runtime_class else []))
        cluster.helm("install", "gpukeeper", CHART, values)
        undo.callback(cluster.kubectl, "delete", "pods", "-ngpukeeper", "--all", "--force")
        undo.callback(cluster.helm, "uninstall", "gpukeeper", "--no-hooks")
        wait_until(lambda: daemon_pods(cluster).keys() == expected, 60)
        status = wait_until(lambda: settled_status(cluster), 60)
        assert status["desiredNumberScheduled"] == len(expected)


def settled_status(cluster):
    status = cluster.get("daemonset", "gpukeeper")["status"]
    return status if status.get("observedGeneration") else None


def test_on_gke_the_daemon_finds_the_driver_and_writes_nothing_under_opt(tmp_path):
    pod = pod_spec(render(tmp_path, values_of("gke")))
    daemon = pod["containers"][0]
    on_host = {
        each["name"]: each["hostPath"]["path"] for each in pod["volumes"] if "hostPath" in each
    }
    (driver,) = [
        mount["mountPath"]
        for mount in daemon["volumeMounts"]
        if on_host.get(mount["name"]) == "/home/kubernetes/bin/nvidia"
    ]
    assert f":{driver}/lib64" in (ROOT / "deploy/image/Dockerfile").read_text()
    assert daemon["securityContext"]["privileged"]
    assert on_host["agent"].startswith("/home/kubernetes/bin/")
    assert not any(path.startswith("/opt") for path in on_host.values())


def test_in_nri_mode_the_annotation_names_the_daemons_container(tmp_path):
    objects = render(tmp_path, values_of("gpu-operator-nri"))
    annotations = objects["DaemonSet", "gpukeeper"]["spec"]["template"]["metadata"]["annotations"]
    key = f"nvidia.cdi.k8s.io/container.{pod_spec(objects)['containers'][0]['name']}"
    assert annotations[key] == "management.nvidia.com/gpu=all"


def test_the_extender_names_cdi_devices_only_where_it_is_told_to(tmp_path):
    def kinds(values):
        values = {"scheduler": values.get("scheduler", {}) | SCHEDULER["scheduler"]}
        pod = pod_spec(render(tmp_path, values), "Deployment", "gpukeeper-scheduler")
        return [word for word in pod["containers"][0]["args"] if "cdi_kind" in word]

    assert kinds({}) == []
    assert kinds(values_of("gpu-operator")) == ["--cdi_kind=runtime.nvidia.com/gpu"]


def test_the_daemon_can_ask_for_the_management_device_and_restarts_without_a_driver(tmp_path):
    device = "management.nvidia.com/gpu=all"
    values = {"mig": {"enabled": True}, "driver": {"visibleDevices": device}}
    daemon = pod_spec(render(tmp_path, values))["containers"][0]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": device} in daemon["env"]
    assert "--healthz_needs_driver" in daemon["args"]
    assert daemon["livenessProbe"]["httpGet"]["path"] == "/healthz"


def test_extras_join_the_charts_own_settings(tmp_path):
    values = {
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        "securityContext": {"readOnlyRootFilesystem": False},
        "podSecurityContext": {"seccompProfile": {"type": "Unconfined"}},
    }
    before, after = pod_spec(render(tmp_path)), pod_spec(render(tmp_path, values))
    before["volumes"] += values["extraVolumes"]
    before["securityContext"] |= values["podSecurityContext"]
    daemon = before["containers"][0]
    daemon["env"] += values["extraEnv"]
    daemon["volumeMounts"] += values["extraVolumeMounts"]
    daemon["securityContext"] |= values["securityContext"]
    assert after == before


def test_an_older_kube_scheduler_is_probed_at_the_page_that_it_has(tmp_path):
    done = helm(tmp_path, "template", CHART, "--kube-version=1.30.4-eks-1", values=SCHEDULER)
    (deployment,) = [
        each for each in yaml.safe_load_all(done.stdout) if each and each["kind"] == "Deployment"
    ]
    container = deployment["spec"]["template"]["spec"]["containers"][1]
    for probe in ("livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"]["path"] == "/healthz"


def test_kube_scheduler_is_ready_once_it_has_the_charts_rights(cluster):
    objects = render(cluster.folder, SCHEDULER)
    rights = [each for (kind, _), each in objects.items() if kind.startswith("ClusterRole")]
    cluster.apply(objects["ServiceAccount", "gpukeeper-scheduler"])
    token = cluster.kubectl("create", "token", "gpukeeper-scheduler", "-ngpukeeper").strip()
    kubeconfig = json.loads((cluster.folder / "kubeconfig").read_text())
    kubeconfig["users"][0]["user"]["token"] = token
    (cluster.folder / "scheduler.kubeconfig").write_text(json.dumps(kubeconfig))

    root = cluster.folder / "etc"
    text = objects["ConfigMap", "gpukeeper-scheduler"]["data"]["config.yaml"]
    config = yaml.safe_load(text)
    # No pod is scheduled here, and no extender runs.
    del config["extenders"]
    config["clientConnection"] = {"kubeconfig": f"{cluster.folder}/scheduler.kubeconfig"}
    project(root / "config", {"config.yaml": yaml.safe_dump(config).encode()})
    container = pod_spec(objects, "Deployment", "gpukeeper-scheduler")["containers"][1]
    (declared,) = container["ports"]
    assert f"--secure-port={declared['containerPort']}" in container["args"]
    (port,) = free_ports(1)
    flags = [word.replace("/etc/gpukeeper", str(root)) for word in container["args"]]
    cluster.run("kube-scheduler", *flags, f"--secure-port={port}", "--bind-address=127.0.0.1")

    def passes(probe):
        """As the kubelet asks: with no credentials, and believing any certificate."""
        get = container[probe]["httpGet"]
        assert (get["scheme"], get["port"]) == ("HTTPS", declared["name"])
        context = ssl._create_unverified_context()
        link = HTTPSConnection("127.0.0.1", port, timeout=20, context=context)
        with contextlib.suppress(ConnectionError), contextlib.closing(link):
            link.request("GET", get["path"])
            return link.getresponse().status == 200

    wait_until(lambda: passes("livenessProbe"), 60)
    assert not passes("readinessProbe")
    cluster.apply(*rights)
    wait_until(lambda: passes("readinessProbe"), 100)

    # This API server is too old to have the kind, but its authorizer answers for any.
    for verb in ("list", "watch"):
        action = {"verb": verb, "group": "resource.k8s.io", "resource": "devicetaintrules"}
        user = "system:serviceaccount:gpukeeper:gpukeeper-scheduler"
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        review["spec"] = {"user": user, "resourceAttributes": action}
        answer = cluster.attempt("create", "-f-", "-ojson", objects=[review])
        assert json.loads(answer.stdout)["status"]["allowed"]
