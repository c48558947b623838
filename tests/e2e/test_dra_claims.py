"""The DRA driver's answers to the kubelet: parameters, repeats, crashes and reboots."""

import json
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import GIB, wait_until
from support.dra import DraCluster, claim_and_pod, config, dra_nodes, request
from support.job import START
from support.kubelet_api import call
from support.lending import with_data

pytestmark = pytest.mark.timeout(900)


def device_class(name, **parameters):
    gpus = 'device.driver == "gpukeeper" && has(device.attributes["gpukeeper"].uuid)'
    spec = {"selectors": [{"cel": {"expression": gpus}}]}
    spec["config"] = [{"opaque": {"driver": "gpukeeper", "parameters": parameters}}]
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass"}
    return kind | {"metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def cluster(new_folder):
    with DraCluster(new_folder()) as cluster:
        cluster.install(["a"], values={"parameters": {"maxPriority": 5}})
        cluster.apply(
            device_class("batch", priority=-10, allow=["suspend"], limit="2Gi"),
            device_class("broken", prority=1),
        )
        yield cluster


@pytest.fixture
def start_node(cluster, simulate, start_daemon, new_folder):
    with dra_nodes(cluster, simulate, start_daemon, new_folder) as start:
        yield start


@pytest.fixture
def node(start_node):
    return start_node()


def allocate_each(cluster, cases):
    """Each case is a class, a size and the claim's parameters."""
    cluster.apply(
        *(
            each
            for number, (name, size, parameters) in enumerate(cases)
            for each in claim_and_pod(
                f"case-{number}", request(size, device_class=name), configs=[config(**parameters)]
            )
        )
    )
    wait_until(lambda: len(cluster.allocated()) == len(cases), 60)
    return [cluster.allocated()[f"case-{number}"] for number in range(len(cases))]


def test_limit_consent_and_priority_come_from_the_class_and_the_claim(cluster, node):
    cases = [
        (("gpukeeper", "1Gi", {}), (GIB, 0, None)),
        (("gpukeeper", "1G", {"limit": "1G", "kind": "Any"}), (954 * 2**20, 0, None)),
        (("gpukeeper", "1Gi", {"limit": " None", "priority": 5}), (2**64 - 1, 5, None)),
        (
            ("gpukeeper", "1Gi", {"limit": 3 * GIB, "priority": "-3", "allow": []}),
            (3 * GIB, -3, None),
        ),
        (
            ("gpukeeper", "1Gi", {"allow": "Suspend, reclaim", "limit": None}),
            (GIB, 0, "reclaim,suspend"),
        ),
        (("batch", "1Gi", {}), (2 * GIB, -10, "suspend")),
        (
            ("batch", "3Gi", {"allow": ["reclaim"], "priority": -20}),
            (3 * GIB, -20, "reclaim,suspend"),
        ),
    ]
    claims = allocate_each(cluster, [case for case, _ in cases])
    for claim, (_, expected) in zip(claims, cases, strict=True):
        variables = node.variables(node.prepared(claim))
        allows = next((v for k, v in variables.items() if k.startswith("GPUKEEPER_ALLOW_")), None)
        lease = node.leases()[-1]
        assert (lease.limit_bytes, lease.priority, allows) == expected


def test_a_tenant_cannot_pass_its_class_and_a_slip_is_explained(cluster, node):
    cases = [
        (("gpukeeper", "1Gi", {"priority": 6}), "priority 6, but its DeviceClass allows 5 at most"),
        (("batch", "1Gi", {"priority": 0}), "allows -10 at most"),
        (("gpukeeper", "1Gi", {"priority": 9, "maxPriority": 9}), "Only a DeviceClass"),
        (("batch", "1Gi", {"limit": "none"}), "above the 2 GiB that its DeviceClass allows"),
        (("gpukeeper", "1Gi", {"limit": "512Mi"}), "below its memory of 1 GiB"),
        (("gpukeeper", "100Mi", {"limit": 24000}), "did you mean 24000MiB?"),
        (("gpukeeper", "100Mi", {"priority": 1.5}), "whole number"),
        (("gpukeeper", "100Mi", {"priority": "é" * 300}), "but is éé"),
        (("gpukeeper", "100Mi", {"allow": ["sleep"]}), "'sleep' cannot be allowed"),
        (("gpukeeper", "100Mi", {"allow": True}), "'true' cannot be allowed"),
        (("gpukeeper", "100Mi", {"Limit": "1Gi"}), "claim's parameter Limit: it is unknown"),
        (("broken", "100Mi", {}), "DeviceClass's parameter prority"),
        (("gpukeeper", "24000", {}), "too small for a CUDA context"),
    ]
    answers = node.kubelet.prepare(*allocate_each(cluster, [case for case, _ in cases]))
    for answer, (_, saying) in zip(answers, cases, strict=True):
        assert saying in answer.error
    assert (node.leases(), node.files()) == ([], {})


def test_a_container_has_the_sum_of_its_shares_and_no_others(cluster, start_node):
    node = start_node()
    large = request("2Gi", "large")["exactly"] | {"name": "large"}
    requests = [request("1Gi", "first"), {"name": "second", "firstAvailable": [large]}]
    claim = cluster.allocate("pair", *requests, configs=[config("second", priority=2)])
    (answer,) = node.kubelet.prepare(claim)
    assert [(d.request_names, d.pool_name, d.device_name) for d in answer.devices] == [
        ([name], "a", node.uuids[0].lower()) for name in ("first", "second")
    ]
    other = node.prepared(cluster.allocate("other", request("4Gi")))
    assert [lease.priority for lease in node.leases()] == [0, 2, 0]
    with node.job([*answer.devices[1].cdi_device_ids, *other]) as job:
        assert job(f"{START}; fits(5 * GIB), fits(6 * GIB)") == [True, False]


def test_a_container_allows_all_that_its_claims_do(cluster, node):
    first = cluster.allocate("first", request("1Gi", device_class="batch"))
    second = cluster.allocate("second", request("1Gi"), configs=[config(allow=["reclaim"])])
    with node.job([*node.prepared(first), *node.prepared(second)]) as job:
        job(START)
        assert wait_until(lambda: node.api.GetProcess(name=job.name).agent.allowed) == [
            "reclaim",
            "suspend",
        ]


def test_parameters_for_a_misspelt_driver_are_not_ignored(cluster, node):
    configs = [
        {"opaque": {"driver": driver, "parameters": {"limit": "2Gi"}}}
        for driver in ("nic.example", "gpu-keeper.io")
    ]
    (answer,) = node.kubelet.prepare(cluster.allocate("job", request("1Gi"), configs=configs))
    assert "the driver gpu-keeper.io would be ignored" in answer.error


def test_a_lease_without_its_record_is_not_offered_again(cluster, node):
    node.prepared(cluster.allocate("job", request("8Gi")))
    node.kill_driver()
    cluster.remove()
    for path in node.files():
        path.unlink()
    node.start_driver()
    node.await_offer("2Gi")


def test_a_claim_for_two_gpus_or_for_no_size_gets_those(cluster, start_node):
    node = start_node(gpus=2)
    claim = cluster.allocate("both", request(None, count=2))
    assert node.variables(node.prepared(claim))["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert sorted((x.device[8:], x.size_bytes) for x in node.leases()) == [
        (u, 10 * GIB) for u in sorted(node.uuids)
    ]


def test_admin_access_gets_the_gpu_without_a_lease(cluster, node):
    cluster.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
    devices = node.prepared(cluster.allocate("monitor", request(None, adminAccess=True)))
    assert (devices[0], node.leases()) == (f"nvidia.com/gpu={node.uuids[0]}", [])


def test_a_cdi_device_with_every_gpu_is_narrowed_by_a_variable(cluster, start_node):
    node = start_node(gpus=2)
    node.kill_driver()
    node.start_driver("--nvidia_cdi_device=management.nvidia.com/gpu=all", "--nvidia_cdi_dirs=")
    devices = node.prepared(cluster.allocate("job", request("1Gi")))
    assert devices[0] == "management.nvidia.com/gpu=all"
    assert node.variables(devices)["CUDA_VISIBLE_DEVICES"] == node.leases()[0].device[8:]


def test_both_calls_can_be_repeated_also_at_once_and_across_crashes(cluster, node):
    claim = cluster.allocate("job", request("4Gi"))
    with ThreadPoolExecutor(8) as threads:
        devices, *repeats = threads.map(node.prepared, [claim] * 8)
    files = node.files()
    assert (repeats, len(node.leases()), len(files)) == ([devices] * 7, 1, 2)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    with node.job(devices) as job:
        job(with_data(3 * GIB))
        node.kill_driver()
        node.daemon.kill()
        node.start_driver()
        assert "connect" in node.kubelet.prepare(claim)[0].error
        node.start_daemon()
        assert (node.prepared(claim), node.files()) == (devices, files)
        assert job("holds(data), fits(GIB)") == [True, False]
    node.daemon.kill()
    assert "connect" in node.kubelet.unprepare(claim)[0]
    node.kill_driver()
    node.start_daemon()
    node.start_driver()
    assert node.kubelet.unprepare(claim) == node.kubelet.unprepare(claim) == [""]
    assert (node.leases(), node.files()) == ([], {})


def test_after_a_reboot_living_claims_are_whole_and_gone_ones_are_cleaned_up(cluster, node):
    kept, gone, replaced = (
        cluster.allocate(n, request("3Gi")) for n in ("kept", "gone", "replaced")
    )
    devices = node.prepared(kept)
    files = node.files()
    for claim in (gone, replaced):
        node.prepared(claim)
    node.kill_driver()
    node.daemon.kill()
    shutil.rmtree(node.cdi_dir)
    cluster.remove("gone", "replaced")
    cluster.allocate("replaced", request("3Gi"))
    node.write_nvidias_spec()
    node.start_daemon()
    node.start_driver("--kube_account_dir=/nonexistent")
    assert node.prepared(kept) == devices
    assert len(node.leases()) == 3
    node.kill_driver()
    node.start_driver()
    wait_until(lambda: node.files() == files)
    assert len(node.leases()) == 1
    assert "replaced by another" in node.kubelet.prepare(replaced)[0].error
    assert "not found" in node.kubelet.prepare(gone)[0].error


def test_a_running_job_keeps_its_lease_when_its_claim_is_removed_by_force(cluster, node):
    running, _ = (node.prepared(cluster.allocate(n, request("3Gi"))) for n in ("running", "idle"))
    with node.job(running) as job:
        job(with_data(GIB))
        node.kill_driver()
        cluster.remove()
        node.start_driver()
        wait_until(lambda: len(node.files()) == 2)
        assert [lease.name[13:] for lease in node.leases()] == [running[1].split("=")[1]]


def test_a_lease_that_is_lost_under_a_job_is_taken_again_for_that_job(cluster, node):
    with node.job(node.prepared(cluster.allocate("job", request("8Gi")))) as job:
        job(with_data(6 * GIB))
        node.api.DeleteLease(name=node.leases()[0].name)
        wait_until(lambda: [lease.used_bytes // GIB for lease in node.leases()] == [6])
        wait_until(lambda: job("fits(GIB), fits(2 * GIB)") == [True, False])


def test_a_job_whose_memory_is_taken_during_a_restart_waits_within_its_limit(cluster, node):
    devices = node.prepared(cluster.allocate("job", request("8Gi")))
    node.daemon.kill()
    wait_until(lambda: node.machine.used_bytes() == 0)
    with node.job(devices) as job:
        with node.machine.workload("--live=5GiB"):
            node.start_daemon()
            wait_until(lambda: node.leases()[0].error.reason == "OUT_OF_MEMORY")
            assert job(f"{START}; fits(GIB), fits(8 * GIB)") == [True, False]
            job.send("fits(7 * GIB)")
            wait_until(lambda: node.api.waits())
        assert job.receive() is True


def test_no_container_starts_while_its_lease_is_lost(cluster, node):
    devices = node.prepared(cluster.allocate("job", request("8Gi")))
    files = node.files()
    node.kill_driver()
    node.api.DeleteLease(name=node.leases()[0].name)
    with node.machine.workload("--live=5GiB"):
        node.start_driver()
        wait_until(lambda: "default/job: Request gpu waits" in cluster.warnings("LeaseMissing"))
        assert [path.parent.name for path in node.files()] == ["claims"]
    wait_until(lambda: node.files() == files)
    with node.job(devices) as job:
        assert job(f"{START}; fits(7 * GIB), fits(8 * GIB)") == [True, False]


@pytest.mark.parametrize("damage", ["", "{", '{"uid": "other"}'])
def test_a_damaged_record_is_made_again_with_the_same_token(cluster, node, damage):
    claim = cluster.allocate("job", request("1Gi"))
    node.prepared(claim)
    files = node.files()
    node.kill_driver()
    next(path for path in files if "claims" in path.parts).write_text(damage)
    node.start_driver()
    wait_until(lambda: "is damaged" in node.log())
    node.prepared(claim)
    assert (node.files(), len(node.leases())) == (files, 1)


def test_the_first_format_of_a_record_opens_whole(cluster, node):
    claim = cluster.allocate("job", request("1Gi"))
    uid, token = claim["metadata"]["uid"], "5d" * 16
    share = {"request": "gpu", "device": node.uuids[0].lower(), "token": token, "priority": -2}
    share |= {"sizeBytes": str(GIB), "limitBytes": str(2 * GIB), "allow": ["reclaim"]}
    share["shareId"] = claim["status"]["allocation"]["devices"]["results"][0]["shareID"]
    record = {"uid": uid, "namespaceName": "default", "name": "job", "shares": [share]}
    node.kill_driver()
    (node.kubelet_dir / f"plugins/gpukeeper/claims/{uid}.json").write_text(json.dumps(record))
    node.start_driver()
    assert {token, "reclaim"} <= set(node.variables(node.prepared(claim)).values())
    assert [(x.size_bytes, x.limit_bytes, x.priority) for x in node.leases()] == [
        (GIB, 2 * GIB, -2)
    ]


def test_bad_calls_and_a_refused_registration_are_explained(cluster, node):
    claim, _ = claim_and_pod("idle", request("1Gi"))
    cluster.apply(claim)
    assert "allocated no GPU of node a" in node.kubelet.prepare(cluster.claims()["idle"])[0].error
    claim["metadata"]["uid"] = "../../nvidia"
    assert "malformed" in node.kubelet.prepare(claim)[0].error
    assert "malformed" in node.kubelet.unprepare(claim)[0]
    call(node.kubelet.socket, "NotifyRegistrationStatus", error="too old")
    assert "too old" in cluster.warnings("RegistrationFailed")
    assert stat.S_IMODE(node.kubelet.socket.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "--node_name"),
        (["--node_name=a", "--kubelet_dir=kubelet"], "--kubelet_dir must begin with /"),
        (["--node_name=a", "--nvidia_cdi_device=nvidia.com/gpu"], "VENDOR/CLASS=NAME"),
        (["--node_name=a", "--nvidia_cdi_device=nvidia.com/gpu=0"], "must have UUID in it"),
        (["--node_name=a", "--kubelet_dir=HERE", "--cdi_dir=HERE"], "kubelet's root folder?"),
    ],
)
def test_bad_flags_are_explained(package, new_folder, flags, saying):
    folder = str(new_folder())
    flags = [flag.replace("HERE", folder) for flag in flags]
    command = [package.dra, "--kube_api=https://127.0.0.1:1", f"--server={folder}/api.sock", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env={}, timeout=60)
    assert (done.returncode, saying in done.stderr) == (1, True), done.stderr
