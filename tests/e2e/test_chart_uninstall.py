"""The hook that resumes suspended jobs before `helm uninstall`. No Job controller runs it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.chart import control_plane, plain
from support.cluster import CHART, helm, render

pytestmark = [pytest.mark.timeout(1000), pytest.mark.unsanitized]

JOB = ("Job", "gpukeeper-resume")
JOB_PATH = "/apis/batch/v1/namespaces/gpukeeper/jobs/gpukeeper-resume"
ALWAYS = {"uninstall": {"resumeJobs": True}}
TIME = "2026-01-01T00:00:00Z"
SUCCEEDED = {"succeeded": 1, "completionTime": TIME}, ["SuccessCriteriaMet", "Complete"]
FAILED = {"failed": 3}, ["FailureTarget", "Failed"]


@pytest.fixture(scope="module")
def cluster(new_folder):
    with control_plane(new_folder()) as cluster:
        yield cluster


def has_daemons(cluster):
    return cluster.attempt("get", "daemonset", "gpukeeper", "-ngpukeeper").returncode == 0


def uninstall(cluster, outcome):
    """Ends the hook's Job with that outcome, and returns Helm's."""

    def job_is_new():
        job = cluster.read(JOB_PATH)
        return job["kind"] == "Job" and not job["status"]

    counts, conditions = outcome
    status = counts | {"startTime": TIME}
    status["conditions"] = [{"type": name, "status": "True"} for name in conditions]
    with ThreadPoolExecutor() as pool:
        done = pool.submit(helm, cluster.folder, "uninstall", "gpukeeper", "-ngpukeeper")
        wait_until(job_is_new, 60)
        assert has_daemons(cluster)
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        cluster.kubectl("patch", "job", JOB[1], "-ngpukeeper", *patch)
        return done.result()


def test_the_daemons_stay_until_the_hook_has_succeeded(cluster):
    cluster.helm("install", "gpukeeper", CHART)
    assert cluster.get("jobs")["items"] == []
    assert uninstall(cluster, FAILED).returncode != 0
    assert has_daemons(cluster)
    assert cluster.read(JOB_PATH)["status"]["failed"] == 3
    done = uninstall(cluster, SUCCEEDED)
    assert done.returncode == 0, done.stderr
    assert not has_daemons(cluster)
    wait_until(lambda: cluster.get("jobs")["items"] == [])


def test_the_hook_can_be_turned_off(cluster):
    values = {"uninstall": {"resumeJobs": False}, "policy": {"scheduler": []}}
    cluster.helm("install", "gpukeeper", CHART, values=values)
    cluster.helm("uninstall", "gpukeeper")
    assert not has_daemons(cluster)


def test_manifests_for_kubectl_have_no_job_that_would_run_at_once(tmp_path):
    assert JOB not in render(tmp_path)


def test_the_hook_calls_every_daemon_as_the_scheduler(tmp_path):
    objects = render(tmp_path, ALWAYS)
    template = objects[JOB]["spec"]["template"]
    (container,), (volume,) = template["spec"]["containers"], template["spec"]["volumes"]
    folder = container["volumeMounts"][0]["mountPath"]
    command = f"gpukeeper --fleet=gpukeeper.gpukeeper.svc --tls-dir={folder} resume --all"
    command += " --keep-awake=15m --allow-empty"
    assert container["command"] + container["args"] == command.split()
    assert volume["secret"]["secretName"] == "gpukeeper-scheduler-tls"
    assert template["spec"]["automountServiceAccountToken"] is False

    # It must pass the NetworkPolicy, and be neither confined by it nor listed as a daemon.
    policy = objects["NetworkPolicy", "gpukeeper"]["spec"]
    assert {"podSelector": {}} in policy["ingress"][0]["from"]
    service = objects["Service", "gpukeeper"]["spec"]
    for selector in (policy["podSelector"]["matchLabels"], service["selector"]):
        assert not selector.items() <= template["metadata"]["labels"].items()


def test_the_restricted_level_admits_the_hooks_pod(cluster):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.apply(plain("Namespace", "restricted", labels=level))
    values = ALWAYS | {"priorityClassName": "system-cluster-critical"}
    spec = render(cluster.folder, values)[JOB]["spec"]["template"]["spec"]
    flags = ["--dry-run=server", "--namespace=restricted"]
    assert "created" in cluster.apply(plain("Pod", "resume", spec=spec), flags=flags)
