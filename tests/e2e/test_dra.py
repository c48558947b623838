"""The DRA driver under the stock scheduler: what it offers, and where claims go."""

import collections
import contextlib
import itertools
import json
import subprocess

import pytest

from support import GIB, wait_until
from support.dra import (
    POD,
    TEMPLATE,
    DraCluster,
    claim_and_pod,
    config,
    dra_nodes,
    request,
    results_of,
)
from support.job import START
from support.lending import FLAGS, with_data
from support.machine import output_of
from support.podman import podman_run
from support.tools import ROOT

pytestmark = pytest.mark.timeout(900)

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def cluster(new_folder):
    with DraCluster(new_folder()) as cluster:
        cluster.install(NAMES)
        yield cluster


@pytest.fixture
def start_node(cluster, simulate, start_daemon, new_folder):
    with dra_nodes(cluster, simulate, start_daemon, new_folder) as start:
        yield start


def gpu_of(claim):
    """Its node and its device."""
    (result,) = results_of(claim)
    return result["pool"], result["device"]


def those_that_fit(claims, sizes):
    """Leaves out each claim that would take its GPU past 10 GiB."""
    used, fitting = collections.Counter(), {}
    for name, claim in claims.items():
        gpu = gpu_of(claim)
        if used[gpu] + sizes[name] <= 10:
            used[gpu] += sizes[name]
            fitting[name] = claim
    return fitting


def test_a_burst_of_claims_fills_the_gpus_without_overbooking(cluster, start_node, report):
    nodes = {name: start_node(name, gpus=2) for name in NAMES}
    sizes = dict(
        zip(map("pod-{}".format, range(30)), itertools.cycle([1, 2, 3, 4, 6]), strict=False)
    )
    cluster.apply(*(x for n, gib in sizes.items() for x in claim_and_pod(n, request(f"{gib}Gi"))))
    gpus = [(name, uuid.lower()) for name, node in nodes.items() for uuid in node.uuids]

    def allocated_if_no_more_fit():
        allocated = cluster.allocated()
        used = collections.Counter()
        for name, claim in allocated.items():
            used[gpu_of(claim)] += sizes[name]
        smallest = min((sizes[name] for name in sizes.keys() - allocated.keys()), default=11)
        return all(used[gpu] + smallest > 10 for gpu in gpus) and allocated

    rounds = overbooked = 0
    while sizes:
        allocated = wait_until(allocated_if_no_more_fit, 120)
        fitting = those_that_fit(allocated, sizes)
        overbooked += len(allocated) - len(fitting)
        for name, node in nodes.items():
            own = {n: c for n, c in fitting.items() if results_of(c)[0]["pool"] == name}
            assert {answer.error for answer in node.kubelet.prepare(*own.values())} <= {""}
            assert {(x.name, x.device.lower(), x.size_bytes) for x in node.leases()} == {
                (
                    f"leases/claim-{c['metadata']['uid']}-0",
                    f"devices/{results_of(c)[0]['device']}",
                    sizes[n] * GIB,
                )
                for n, c in own.items()
            }
            assert cluster.offered(name) == dict.fromkeys(node.uuids, "10Gi")
            assert set(node.kubelet.unprepare(*own.values())) <= {""}
            assert (node.leases(), node.files()) == ([], {})
        cluster.remove(*allocated)
        sizes = {name: gib for name, gib in sizes.items() if name not in allocated}
        rounds += 1
    assert rounds > 1
    report(f"the scheduler overbooked {overbooked} of 30 claims")
    # Under load, a race in kube-scheduler 1.34.3 now and then lets one claim too many through
    # (kubernetes pull request 136269). The next test shows that such a claim waits.
    assert overbooked <= 1


@pytest.mark.parametrize("kind", ["shared", "exclusive", "mig=2"])
def test_a_claim_that_the_scheduler_overbooks_waits_and_harms_nobody(cluster, start_node, kind):
    node = start_node()
    if kind != "shared":
        node.machine.fault(0, kind)
        count = 3 if kind == "mig=2" else 1
        wait_until(lambda: len(node.api.ListDevices().devices) == count)
        node.uuids = [node.api.ListDevices().devices[-1].uuid]
        node.write_nvidias_spec()
        wait_until(lambda: cluster.given_whole("a") == node.uuids, 40)
    first = cluster.allocate("first", request("6Gi" if kind == "shared" else "4Gi"))
    with node.job(node.prepared(first)) as job:
        job(with_data(GIB))
        second = cluster.allocate_again("second", first)
        assert "number 1 in the node's queue" in node.kubelet.prepare(second, timeout=3)[0].error
        assert len(list(node.cdi_dir.glob("gpukeeper*"))) == 1
        assert job("holds(data) and fits(2 * GIB)")
    assert node.kubelet.unprepare(first) == [""]
    with node.job(node.prepared(second)) as job:
        assert job(f"{START}; fits(3 * GIB)")


@pytest.mark.unsanitized
def test_a_real_container_from_the_example_is_stopped_at_its_limit(
    cluster, start_node, package, new_folder
):
    if subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode != 0:
        pytest.skip("this machine allows no namespaces in which to run containers")
    node, folder = start_node(gpus=2), new_folder()
    cluster.apply(TEMPLATE, POD, flags=["--namespace=default"])
    (claim,) = wait_until(cluster.allocated, 60).values()
    devices = [f"--device={name}" for name in node.prepared(claim)]
    output_of([ROOT / "deploy/image/stage", folder], 900)
    podman = podman_run(folder, node.cdi_dir)

    def workload(size):
        options = [
            f"--volume={package.simulator}:/gpukeeper-sim:ro",
            "--env=LD_LIBRARY_PATH=/usr/local/nvidia/lib64",
        ]
        job = ["--rootfs", folder / "root", "/gpukeeper-sim", "workload", f"--live={size}"]
        return [*podman, *devices, *options, *job]

    refused = subprocess.run(workload("8GiB"), capture_output=True, text=True, timeout=100)
    assert "CUDA_ERROR_OUT_OF_MEMORY" in refused.stderr
    (lease,) = node.leases()
    assert (lease.refused_allocations, node.api.available(lease.device[8:])) == (1, 2 * GIB)
    with subprocess.Popen(workload("7GiB"), stdout=subprocess.PIPE, text=True) as container:
        try:
            assert container.stdout.readline().startswith("Workload 1 is ready")
            (lease,) = node.leases()
            assert (lease.used_bytes // GIB, lease.unenforced_reason) == (7, "")
        finally:
            container.terminate()
        assert container.wait(60) == 0
    assert node.kubelet.unprepare(claim) == [""]
    gone = subprocess.run(workload("1GiB"), capture_output=True, text=True, timeout=100)
    assert "unresolvable CDI devices gpukeeper/claim=" in gone.stderr


def test_a_claim_for_more_devices_than_a_node_has_does_not_crash_the_scheduler(cluster, start_node):
    node = start_node(gpus=2)
    many = cluster.allocate("many", request("128Mi", count=32))
    assert len(results_of(many)) == 32
    for name, requests in [("three", "xyz"), ("two", "xy")]:
        claim, pod = claim_and_pod(name, *(request("1Gi", name=each) for each in requests))
        claim["spec"]["devices"]["constraints"] = [{"distinctAttribute": "gpukeeper/uuid"}]
        cluster.apply(claim, pod)
    two = wait_until(lambda: cluster.allocated().get("two"), 60)
    assert {result["device"] for result in results_of(two)} == {uuid.lower() for uuid in node.uuids}
    wait_until(lambda: cluster.is_unschedulable("three"), 60)


def test_placeholders_are_no_gpus_and_go_with_an_upgrade(cluster, start_node):
    node = start_node("b")
    loose = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "loose"},
    }
    cluster.apply(
        loose | {"spec": {"selectors": [{"cel": {"expression": 'device.driver == "gpukeeper"'}}]}}
    )
    (answer,) = node.kubelet.prepare(cluster.allocate("job", request("1Gi", device_class="loose")))
    assert "selects a placeholder" in answer.error
    for version, count in [("v1.35.0-gke.1", 1), ("v1.34.3+k3s1", 33)]:
        status = {"status": {"nodeInfo": {"kubeletVersion": version}}}
        cluster.kubectl("patch", "node/b", "--subresource=status", "-p", json.dumps(status))
        wait_until(lambda count=count: len(cluster.slices("b")[0]["spec"]["devices"]) == count)


def test_a_claim_selects_by_attributes(cluster, start_node):
    node = start_node(gpus=2)
    facts = 'device.attributes["gpukeeper"]'
    wanted = f'{facts}.index == 1 && {facts}.model.contains("NVIDIA") && !{facts}.mig'
    wanted += f' && {facts}.computeCapability.isGreaterThan(semver("8.0.0"))'
    claim = cluster.allocate("picky", request("1Gi", selectors=[{"cel": {"expression": wanted}}]))
    assert node.prepared(claim)[0] == f"nvidia.com/gpu={node.uuids[1]}"


def test_a_gpu_that_fails_or_is_cordoned_is_withdrawn(cluster, start_node):
    node = start_node(gpus=3)
    node.machine.fault(0, "lost")
    node.api.CordonDevice(name="devices/1")
    node.await_offer(None, None, "10Gi")
    cluster.allocate("first", request("6Gi"))
    cluster.apply(*claim_and_pod("second", request("6Gi")))
    wait_until(lambda: cluster.is_unschedulable("second"), 60)
    node.api.UncordonDevice(name="devices/1")
    second = wait_until(lambda: cluster.allocated().get("second"), 60)
    assert results_of(second)[0]["device"] == node.uuids[1].lower()
    node.daemon.kill()
    node.await_offer(None, None, None)
    wait_until(lambda: "No GPU is offered" in cluster.warnings("GpusWithdrawn"))
    node.start_daemon()
    node.await_offer(None, "10Gi", "10Gi")


def test_a_mig_instance_is_given_whole(cluster, start_node):
    node = start_node()
    node.machine.fault(0, "mig=2")
    wait_until(
        lambda: [uuid[:3] for uuid in cluster.offered("a")] == [] and "no CDI device" in node.log()
    )
    node.uuids = [device.uuid for device in node.api.ListDevices().devices[1:]]
    node.write_nvidias_spec()
    wait_until(lambda: sorted(cluster.offered("a")) == sorted(node.uuids))
    claims = [cluster.allocate(name, request("1Gi")) for name in ("one", "two")]
    assert sorted(node.prepared(c)[0].split("=")[1] for c in claims) == sorted(node.uuids)
    assert [lease.size_bytes > 4 * GIB for lease in node.leases()] == [True, True]

    assert node.kubelet.unprepare(claims[0]) == [""]
    cluster.remove("one")
    late = cluster.allocate("late", request("4Gi"))
    node.api.lease(2 * GIB, f"MIG{results_of(late)[0]['device'][3:]}")
    assert "waits for 4 GiB" in node.kubelet.prepare(late, timeout=3)[0].error


def test_memory_that_is_used_outside_is_not_offered_and_a_late_loss_is_explained(
    cluster, start_node
):
    node = start_node()
    claim = cluster.allocate("early", request("8Gi"))
    with node.machine.workload("--live=5GiB"):
        node.await_offer("4480Mi")
        (answer,) = node.kubelet.prepare(claim, timeout=3)
        assert "waits for 8 GiB" in answer.error
        assert "number 1 in the node's queue" in answer.error
        assert not list(node.cdi_dir.glob("gpukeeper*"))
        cluster.apply(*claim_and_pod("late", request("1Gi")))
        wait_until(lambda: cluster.is_unschedulable("late"), 60)
    with node.job(node.prepared(claim)) as job:
        assert job(f"{START}; fits(7 * GIB)")
    wait_until(lambda: "late" in cluster.allocated(), 60)


def test_a_cache_above_a_claim_that_lends_it_is_still_offered(cluster, start_node):
    node = start_node()
    lends = [config(limit="none", allow=["reclaim"])]
    with node.job(
        node.prepared(cluster.allocate("notebook", request("2Gi"), configs=lends))
    ) as job:
        job(f"{with_data(GIB)}; cache(8 * GIB)")
        # The slice shows this lease only together with the cache.
        node.api.lease(128 * 2**20)
        node.await_offer("10112Mi")
        with node.job(node.prepared(cluster.allocate("urgent", request("7Gi")))) as urgent:
            assert urgent(f"{START}; fits(6 * GIB)")
        assert job("holds(data)")


def test_an_overcommitted_node_serves_twice_its_memory_to_claims_that_sleep(cluster, start_node):
    node = start_node("c", daemon_flags=FLAGS)
    label = ["label", "--overwrite", "node", "c"]
    with contextlib.ExitStack() as stack:
        stack.callback(cluster.kubectl, *label, "gpukeeper/overcommit-")
        cluster.kubectl(*label, "gpukeeper/overcommit=twice")
        wait_until(lambda: "'twice' but must be a number" in cluster.warnings("BadOvercommit"))
        cluster.kubectl(*label, "gpukeeper/overcommit=2")
        node.await_offer("20Gi")
        shared = {"device_class": "gpukeeper-overcommitted"}
        cluster.apply(
            *claim_and_pod("firm", request("1Gi")),
            *claim_and_pod("huge", request("11Gi", **shared)),
        )
        jobs = []
        for number in range(4):
            claim = cluster.allocate(
                f"server-{number}", request("5Gi", **shared), configs=[config(allow="none")]
            )
            jobs.append(stack.enter_context(node.job(node.prepared(claim))))
            jobs[-1](f"{START}; data = filled(4 * GIB, {number})")
        assert any(map(node.api.is_asleep, jobs))
        for number in [0, 1, 2, 3, 0]:
            assert jobs[number](f"holds(data, {number})")
        assert cluster.offered("c") == {node.uuids[0]: "20Gi"}
        cluster.apply(*claim_and_pod("fifth", request("1Gi", **shared)))
        wait_until(lambda: all(map(cluster.is_unschedulable, ["firm", "huge", "fifth"])), 60)


@pytest.fixture
def overcommitted(cluster, start_node):
    cluster.kubectl("label", "--overwrite", "node", "c", "gpukeeper/overcommit=2")
    yield start_node("c", daemon_flags=FLAGS, offer="20Gi")
    cluster.kubectl("label", "node", "c", "gpukeeper/overcommit-")


def test_a_sleeping_container_that_restarts_gets_its_memory(cluster, overcommitted):
    node, wanted = overcommitted, request("6Gi", device_class="gpukeeper-overcommitted")
    devices = node.prepared(cluster.allocate("restarted", wanted))
    with node.job(devices) as first:
        first(with_data(5 * GIB))
        with node.job(node.prepared(cluster.allocate("other", wanted))) as other:
            other(with_data(5 * GIB))
            assert node.api.is_asleep(first)
            first.kill()
            wait_until(lambda: node.leases()[0].lent_bytes == 6 * GIB)
            with node.job(devices) as second:
                assert second(f"{START}; fits(5 * GIB), fits(6 * GIB)") == [True, False]
            assert other("holds(data)")


def test_a_claim_whose_shares_cannot_fit_on_their_gpu_is_refused(cluster, overcommitted):
    claim = cluster.allocate(
        "pair", request("6Gi", count=2, device_class="gpukeeper-overcommitted")
    )
    assert "12 GiB of one GPU, which has 10 GiB" in overcommitted.kubelet.prepare(claim)[0].error
    assert not overcommitted.leases()


def test_no_gpu_is_offered_that_another_allocator_has_or_cdi_lacks(cluster, start_node):
    node = start_node("b")

    def advertise(count):
        status = {kind: {"nvidia.com/gpu.shared": count} for kind in ("capacity", "allocatable")}
        cluster.kubectl(
            "patch", "node/b", "--subresource=status", "-p", json.dumps({"status": status})
        )

    advertise("4")
    node.await_offer(None)
    assert "nvidia.com/gpu.shared" in cluster.warnings("GpusOwnedByAnother")
    advertise("0")
    node.await_offer("10Gi")

    pool = {"name": "b", "generation": 1, "resourceSliceCount": 1}
    rival = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "rival"},
    }
    cluster.apply(rival | {"spec": {"driver": "gpu.nvidia.com", "nodeName": "b", "pool": pool}})
    node.await_offer(None)
    cluster.kubectl("delete", "resourceslice", "rival")
    node.await_offer("10Gi")

    spec = node.cdi_dir / "nvidia.yaml"
    spec.write_text(spec.read_text().replace("kind: nvidia", "kind: management.nvidia"))
    node.await_offer(None)
    assert f"nvidia.com/gpu={node.uuids[0]}" in cluster.warnings("CdiDeviceMissing")


def test_the_slice_returns_after_the_kubelet_removes_it_and_is_otherwise_left_alone(
    cluster, start_node
):
    node = start_node()
    cluster.kubectl("delete", "resourceslices", "--all")
    node.await_offer("10Gi")
    before = cluster.slices("a")
    node.kill_driver()
    node.start_driver()
    with node.job(node.prepared(cluster.allocate("job", request("4Gi")))) as job:
        job(with_data(3 * GIB))
        node.api.CordonDevice(name="devices/0")
        node.await_offer(None)
    (after,) = cluster.slices("a")
    assert after["metadata"]["generation"] <= before[0]["metadata"]["generation"] + 2
    assert after["metadata"]["ownerReferences"][0]["kind"] == "Node"


@pytest.mark.unsanitized
def test_a_nodes_token_can_change_only_that_nodes_slice(cluster, start_node):
    start_node("a")
    (own,) = cluster.slices("a")
    delete = ["delete", "resourceslice", own["metadata"]["name"], "--dry-run=server"]

    def as_node(name, *words):
        return cluster.attempt(
            *words, f"--token={(cluster.account(name) / 'token').read_text().strip()}"
        )

    assert "only its own node's slice" in as_node("b", *delete).stderr
    assert as_node("a", *delete).returncode == 0
    for verb, kind in [
        ("get", "secrets"),
        ("get", "pods"),
        ("update", "resourceclaims"),
        ("patch", "nodes"),
    ]:
        assert as_node("a", "auth", "can-i", verb, kind).stdout == "no\n"


@pytest.mark.unsanitized
def test_without_the_feature_gate_it_says_so_and_gives_whole_gpus(
    new_folder, simulate, start_daemon
):
    with DraCluster(new_folder()) as cluster:
        cluster.install(["a"], shares=False)
        with dra_nodes(cluster, simulate, start_daemon, new_folder) as start:
            node = start()
            wait_until(lambda: "DRAConsumableCapacity" in cluster.warnings("ConsumableCapacityOff"))
            assert "DRAConsumableCapacity is off" in cluster.kubectl("describe", "node", "a")
            node.prepared(cluster.allocate("small", request("1Gi")))
            assert [lease.size_bytes for lease in node.leases()] == [10 * GIB]
