"""The chart and the plain manifests, against Kubernetes' own API server."""

import base64
import re

import pytest
import yaml
from cryptography import x509

from support import wait_until
from support.chart import NVIDIA_RUNTIME, control_plane, daemon_pods, plain
from support.cluster import CHART, helm, render
from support.job import START, Job
from support.machine import output_of
from support.pod import CHART_CAPABILITIES
from support.tools import ROOT, promtool

pytestmark = [pytest.mark.timeout(1000), pytest.mark.unsanitized]

EVERYTHING = {
    "image": {"repository": "registry.example:5000/gpukeeper", "tag": "1", "pullSecrets": ["pull"]},
    "tls": {"source": "cert-manager"},
    "policy": {"viewer": ["viewer.gpukeeper", "*.dash.example"], "admin": ["spiffe://corp/ops/*"]},
    "nodeSelector": {"nvidia.com/gpu.deploy.client": "true"},
    "resources": {"limits": {"memory": "4Gi"}},
    "maxUnavailable": 2,
    "mig": {"enabled": True},
    "scheduler": {"enabled": True, "image": "kube-scheduler:1", "cdiKind": "nvidia.com/gpu"},
    "extraArgs": ["--max_contexts_per_device=0"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "quotas", "configMap": {"name": "quotas"}}],
    "extraVolumeMounts": [{"name": "quotas", "mountPath": "/etc/quotas"}],
    "securityContext": {"appArmorProfile": {"type": "Unconfined"}},
    "podSecurityContext": {"seLinuxOptions": {"type": "spc_t"}},
    "uninstall": {"resumeJobs": True},
    "podLabels": {"team": "infra"},
    "podAnnotations": {"team": "infra"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "alerts": {"enabled": True, "labels": {"release": "prometheus"}},
}
NOTHING = {
    "tls": {"source": "existing"},
    "runtimeClassName": "",
    "priorityClassName": "system-node-critical",
    "tolerations": [],
    "agent": {"install": False},
    "networkPolicy": {"enabled": False},
}
OWN_ISSUER = {"tls": {"source": "cert-manager", "issuerRef": {"name": "corp"}}}


def stand_in_definition(group, kind):
    """For a kind that an operator brings. It checks everything but the spec."""
    plural = f"{kind.lower()}s"
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(new_folder):
    with control_plane(new_folder()) as cluster:
        cluster.apply(
            NVIDIA_RUNTIME,
            *(stand_in_definition("cert-manager.io", kind) for kind in ("Issuer", "Certificate")),
            stand_in_definition("monitoring.coreos.com", "ServiceMonitor"),
            stand_in_definition("monitoring.coreos.com", "PrometheusRule"),
        )
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster


@pytest.fixture
def installed(cluster):
    cluster.helm("install", "gpukeeper", CHART)
    yield cluster
    cluster.helm("uninstall", "gpukeeper", "--no-hooks")


@pytest.mark.parametrize("values", [None, EVERYTHING, NOTHING, OWN_ISSUER])
def test_the_api_server_accepts_the_chart(cluster, values):
    objects = render(cluster.folder, values).values()
    assert cluster.apply(*objects, flags=["--dry-run=server"]).count("created") == len(objects)
    assert helm(cluster.folder, "lint", "--strict", CHART, values=values).returncode == 0


def test_the_api_server_would_refuse_a_misspelt_field(cluster):
    daemons = render(cluster.folder)["DaemonSet", "gpukeeper"]
    daemons["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(AssertionError, match="hostPid"):
        cluster.apply(daemons, flags=["--dry-run=server"])


def test_the_api_server_accepts_the_plain_manifests(cluster):
    flags = ["--validate=strict", "--dry-run=server", "--warnings-as-errors"]
    applied = cluster.kubectl("apply", f"--kustomize={ROOT}/deploy/manifests", *flags)
    assert "daemonset.apps/gpukeeper created" in applied


def test_the_plain_manifests_are_up_to_date(package):
    kept = (ROOT / "deploy/manifests/gpukeeper.yaml").read_text()
    assert kept == output_of([ROOT / "tools/render_manifests"], 900), kept.partition("\n")[0]
    assert f"gpukeeper:{output_of([package.cli, '--version']).split()[1]}" in kept


@pytest.mark.parametrize(
    ("values", "saying"),
    [
        ({"tls": {"source": "none"}}, "source"),
        ({"scheduler": {"enabled": True}}, "scheduler.image"),
        ({"scheduler": {"enabled": True}, "policy": {"scheduler": []}}, "calls as"),
        ({"tls": {"issuerRef": {"name": "corp"}}}, "needs tls.source"),
        ({"servicemonitor": {"enabled": True}}, "servicemonitor"),
        ({"image": {"repository": "gpukeeper:1"}}, "repository"),
        ({"policy": {"root": ["a.example"]}}, "root"),
        ({"policy": {"viewer": ["a.example\nadmin b.example"]}}, "viewer"),
        ({"policy": {"viewer": ["spiffe://corp/a*"]}}, "viewer"),
        ({"policy": {"viewer": [], "scheduler": [], "admin": []}}, "nobody"),
        ({"policy": {"viewer": ["a.example"]}, "serviceMonitor": {"enabled": True}}, "scrapes as"),
        ({"extraArgs": ["--listen=:1"]}, "rely on"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"extraEnv": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]}, "driver.visibleDevices"),
        ({"scheduler": {"cdiKind": "nvidia.com/gpu=all"}}, "cdiKind"),
        ({"policy": {"scheduler": []}, "uninstall": {"resumeJobs": True}}, "resumeJobs=false"),
    ],
)
def test_a_bad_value_is_refused(tmp_path, values, saying):
    done = helm(tmp_path, "template", CHART, values=values)
    assert done.returncode != 0
    assert saying in done.stderr


def test_an_upgrade_renews_the_certificates_under_the_same_authority(installed):
    def read(holder, file):
        data = installed.get("secret", f"gpukeeper-{holder}-tls")["data"][file]
        return x509.load_pem_x509_certificate(base64.b64decode(data))

    authority, server = read("admin", "ca.crt"), read("server", "tls.crt")
    installed.helm("upgrade", "gpukeeper", CHART)
    assert read("server", "ca.crt") == authority
    assert read("server", "tls.crt") != server
    read("server", "tls.crt").verify_directly_issued_by(authority)
    assert installed.get("daemonset", "gpukeeper")["metadata"]["generation"] == 1


def test_pods_go_to_gpu_nodes_preempt_nothing_and_step_aside_for_a_driver_upgrade(installed):
    def nodes_with_pods():
        return daemon_pods(installed).keys()

    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    installed.apply(
        plain("Node", "node-cpu"),
        plain("Node", "node-a", labels={"nvidia.com/gpu.present": "true"}, spec={"taints": taints}),
        plain("Node", "node-b", labels={"feature.node.kubernetes.io/pci-10de.present": "true"}),
    )
    wait_until(lambda: nodes_with_pods() == {"node-a", "node-b"}, 60)
    assert installed.get("pods")["items"][0]["spec"]["preemptionPolicy"] == "Never"
    for client in ("client", "container-toolkit"):
        label = ["label", "--overwrite", "node", "node-a"]
        installed.kubectl(*label, f"nvidia.com/gpu.deploy.{client}=paused-for-driver-upgrade")
        wait_until(lambda: nodes_with_pods() == {"node-b"})
        installed.kubectl(*label, f"nvidia.com/gpu.deploy.{client}=true")
        wait_until(lambda: nodes_with_pods() == {"node-a", "node-b"})


def test_only_its_host_paths_keep_the_example_workload_from_the_restricted_level(cluster):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.apply(plain("Namespace", "restricted", labels=level))
    pod = yaml.safe_load((ROOT / "deploy/examples/workload.yaml").read_text())
    cluster.apply(pod, flags=["--dry-run=server", "--namespace=gpukeeper"])
    with pytest.raises(AssertionError, match="hostPath"):
        cluster.apply(pod, flags=["--dry-run=server", "--namespace=restricted"])
    pod["spec"]["volumes"] = [{"name": v["name"], "emptyDir": {}} for v in pod["spec"]["volumes"]]
    cluster.apply(pod, flags=["--dry-run=server", "--namespace=restricted"])


def test_the_alerts_parse_and_name_metrics_and_commands_that_exist(secure, cli, machine):
    alerts = CHART / "alerts.yaml"
    checked = promtool("check", "rules", alerts)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    secure.api("viewer.test").GetNode()
    token = secure.api("scheduler.test").lease(2**30).token
    with Job(
        machine, secure.daemon.agent_socket, GPUKEEPER_ALLOW="suspend", GPUKEEPER_LEASE=token
    ) as job:
        job(START)
        secure.api("scheduler.test").suspend(job)
        secure.api("scheduler.test").leave_available(2**30)
        with Job(
            machine,
            secure.daemon.agent_socket,
            GPUKEEPER_WAIT="1m",
            CUDA_VISIBLE_DEVICES=machine.gpus()[0].uuid,
        ) as waiter:
            waiter.send(f"{START}; fits(2 * GIB)")
            wait_until(secure.api("viewer.test").waits)
            page = secure.daemon.http("/metrics", tls=secure.https("viewer.test"))[1]
            waiter.kill()
        job.kill()
    for rule in yaml.safe_load(alerts.read_text())["groups"][0]["rules"]:
        for metric in re.findall(r"gpukeeper_\w+", rule["expr"]):
            assert f"# TYPE {metric} " in page
        for command in re.findall(r"`gpukeeper ([^`]+)`", rule["annotations"]["runbook"]):
            assert cli.run(command).returncode == 0, command


def check_alerts(folder, test):
    suite = {"rule_files": [str(CHART / "alerts.yaml")], "tests": [{"interval": "1m", **test}]}
    (folder / "test.yaml").write_text(yaml.safe_dump(suite))
    done = promtool("test", "rules", folder / "test.yaml")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_device_alert_is_for_failing_gpus_that_nobody_has_cordoned(
    daemon, api, machine, tmp_path
):
    names = [device.uuid for device in api.ListDevices().devices]
    for gpu, fault in enumerate(["mig=2", "lost", "lost"]):
        machine.fault(gpu, fault)
    api.CordonDevice(name="devices/2")
    wait_until(lambda: sum(daemon.metric("device_health", state="lost")) == 2)
    wait_until(lambda: len(daemon.metric("device_info")) == 5)
    found = re.findall(r"^(gpukeeper_device_\w+\{.*\}) (\d+)$", daemon.http("/metrics")[1], re.M)
    firing = {"labels": f'{{device="{names[1]}"}}', "value": 1}
    query = 'count by (device) (ALERTS{alertname="GpukeeperDeviceFailing",alertstate="firing"})'
    test = {
        "input_series": [{"series": name, "values": f"{value}+0x10"} for name, value in found],
        "promql_expr_test": [{"expr": query, "eval_time": "9m", "exp_samples": [firing]}],
    }
    check_alerts(tmp_path, test)


@pytest.mark.parametrize(
    ("values", "added"),
    [
        ({}, CHART_CAPABILITIES),
        ({"suspend": {"enabled": False}}, []),
        ({"suspend": {"enabled": False}, "mig": {"enabled": True}}, ["SYS_ADMIN"]),
        (
            {"securityContext": {"capabilities": {"add": ["SYS_ADMIN", "SYS_PTRACE"]}}},
            [*CHART_CAPABILITIES, "SYS_ADMIN"],
        ),
    ],
)
def test_the_daemon_has_just_the_capabilities_for_what_is_on(tmp_path, values, added):
    pod = render(tmp_path, values)["DaemonSet", "gpukeeper"]["spec"]["template"]["spec"]
    capabilities = pod["containers"][0]["securityContext"]["capabilities"]
    assert (capabilities["drop"], capabilities.get("add", [])) == (["ALL"], added)
    limits = (ROOT / "server/daemon/jobs/checkpointer.h").read_text()
    seconds = [int(found) for found in re.findall(r"seconds k\w+Timeout\{(\d+)\}", limits)]
    assert 0 < sum(seconds) < pod["terminationGracePeriodSeconds"]


def test_a_long_suspension_alerts(daemon, api, start_job, tmp_path):
    job = start_job(GPUKEEPER_ALLOW="suspend")
    api.suspend(job)
    found = re.findall(r"^(gpukeeper_suspension_\w+\{.*\}) ", daemon.http("/metrics")[1], re.M)
    api.ResumeProcess(name=job.name)
    series = [{"series": name, "values": f"0+{60 * ('age' in name)}x70"} for name in found]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    firing = {"labels": '{alertname="GpukeeperLongSuspension"}', "value": 1}
    expected = [
        {"expr": query, "eval_time": time, "exp_samples": samples}
        for time, samples in (("59m", []), ("70m", [firing]))
    ]
    check_alerts(tmp_path, {"input_series": series, "promql_expr_test": expected})


def test_a_sleeper_alerts_only_when_it_has_long_waited(tmp_path):
    values = {"suspension_age_seconds": "0+60x90", "suspension_failed": "0x90"}
    values |= {"suspension_asleep": "1+0x90", "process_wait_age_seconds": "_x50 0+60x40"}
    series = [{"series": f"gpukeeper_{name}", "values": text} for name, text in values.items()]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    firing = {"labels": '{alertname="GpukeeperLongWait"}', "value": 1}
    expected = [
        {"expr": query, "eval_time": time, "exp_samples": samples}
        for time, samples in (("70m", []), ("85m", [firing]))
    ]
    check_alerts(tmp_path, {"input_series": series, "promql_expr_test": expected})


def test_a_lease_alerts_once_it_has_long_been_exceeded_or_unenforced(
    daemon, api, start_job, tmp_path
):
    job = start_job(f"{START}; filled(2 * GIB)", agent=False)
    api.lease(2**30, holder={"process": job.name})
    wait_until(lambda: daemon.metric("lease_over_limit") == [1])
    found = re.findall(r"^(gpukeeper_lease_\w+\{.*\}) (\d+)$", daemon.http("/metrics")[1], re.M)
    series = [{"series": name, "values": f"{value}+0x20"} for name, value in found]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    over, unenforced = (
        {"labels": f'{{alertname="GpukeeperLease{name}"}}', "value": 1}
        for name in ("OverLimit", "NotEnforced")
    )
    expected = [
        {"expr": query, "eval_time": time, "exp_samples": samples}
        for time, samples in (("4m", []), ("6m", [over]), ("16m", [over, unenforced]))
    ]
    check_alerts(tmp_path, {"input_series": series, "promql_expr_test": expected})
