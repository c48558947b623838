"""A real kube-scheduler, under the chart's RBAC and configuration, over three simulated nodes."""

import collections
import contextlib
import itertools
import json
import ssl
import subprocess

import pytest
import yaml

from support import GIB, MIB, wait_until
from support.certificates import Certificate
from support.cluster import Cluster
from support.job import START
from support.pod import seeing
from support.scheduling import (
    EXAMPLES,
    Extender,
    Installation,
    container_of,
    node_object,
    pod_object,
)

pytestmark = pytest.mark.timeout(600)

NAMES = ["a", "b", "c"]
CONTEXT = 600 * MIB


@pytest.fixture(scope="module")
def installation(new_folder):
    with Cluster(new_folder()) as cluster:
        cluster.start()
        installation = Installation(cluster)
        cluster.apply(*map(node_object, NAMES))
        installation.start_scheduler()
        yield installation
        assert "forbidden" not in (cluster.folder / "kube-scheduler.log").read_text()


class World:
    """Each node has two GPUs of 10 GiB."""

    def __init__(self, installation, simulate, start_daemon, start_extender):
        self.installation, self.cluster = installation, installation.cluster
        self.machines = {name: simulate("--gpus=2", "--memory=10GiB") for name in NAMES}
        self._start_daemon, self._start_extender = start_daemon, start_extender
        self.daemons = {}
        for name in NAMES:
            self.start_daemon(name)
        self.start_extender()

    def start_daemon(self, name):
        flags = [*self.installation.daemon_flags, f"--node_name={name}"]
        before = self.daemons.get(name)
        flags += [f"--listen={before.tls_address}"] if before else []
        machine = seeing(self.machines[name], {})
        self.daemons[name] = self._start_daemon(machine, *flags, folder=before and before.folder)

    def start_extender(self, *flags):
        self.extender = self._start_extender(self.daemons.values(), flags)
        wait_until(lambda: "3 of 3 daemons" in self.extender.log())

    def submit(self, *pods):
        self.cluster.apply(*pods)

    def placed(self):
        return {n: pod for n, pod in self.installation.pods().items() if "nodeName" in pod["spec"]}

    def await_placement(self, name):
        return wait_until(lambda: self.placed().get(name), 30)

    def await_refusal(self, name, saying):
        def says():
            pod = self.installation.pods()[name]
            assert "nodeName" not in pod["spec"]
            return saying in str(pod["status"].get("conditions"))

        wait_until(says, 30)

    def leases(self):
        return [x for each in self.daemons.values() for x in each.admin.ListLeases().leases]

    def queued(self):
        """The names of the pods that wait in a daemon's queue, by node."""
        names = {pod["metadata"]["uid"]: name for name, pod in self.installation.pods().items()}
        found = {n: each.admin.queue() for n, each in self.daemons.items()}
        return {n: [names.get(x[4:-2]) for x in ids] for n, ids in found.items() if ids}

    def fill(self, *names):
        """With leases that are not the extender's."""
        return [self.daemons[n].admin.lease(10 * GIB, gpu=gpu) for n in names for gpu in (0, 1)]

    def run(self, pod):
        node = pod["spec"]["nodeName"]
        return container_of(pod, self.machines[node], self.daemons[node])


@pytest.fixture
def world(installation, package, simulate, start_daemon, new_folder):
    with contextlib.ExitStack() as stack:

        def start_extender(daemons, flags):
            log = new_folder() / "log"
            return stack.enter_context(Extender(installation, package, daemons, log, flags))

        stack.callback(installation.delete_pods)
        yield World(installation, simulate, start_daemon, start_extender)


def devices_of(pod):
    return pod["metadata"]["annotations"]["gpukeeper/devices"].split(",")


def gib_of(pod):
    return int(pod["metadata"]["annotations"]["gpukeeper/memory"].removesuffix("Gi"))


def test_a_burst_fills_the_gpus_and_the_rest_follow_as_pods_go(world):
    sizes = dict(
        zip(map("pod-{}".format, range(30)), itertools.cycle([1, 2, 3, 4, 6]), strict=False)
    )
    world.submit(*(pod_object(n, f"{gib}Gi", agent=gib % 2) for n, gib in sizes.items()))

    def placed_if_no_more_fit():
        placed, queued = world.placed(), world.queued()
        used = collections.Counter()
        for pod in placed.values():
            used[devices_of(pod)[0]] += gib_of(pod)
        assert max(used.values(), default=0) <= 10
        waiting = sizes.keys() - placed.keys()
        # Each node keeps what is left for the pod at the head of its queue.
        heads = {name for names in queued.values() for name in names}
        granted = [x for x in world.leases() if not x.HasField("queue_place")]
        is_settled = heads <= waiting and len(queued) == min(3, len(waiting))
        return is_settled and len(granted) == len(placed) and placed

    placed = wait_until(placed_if_no_more_fit, 60)
    waiting = sizes.keys() - placed.keys()
    assert sum(map(gib_of, placed.values())) >= 45
    world.await_refusal(min(waiting), "3 node(s) had no GPU with")
    held = {(x.holder.pod_uid, x.device, x.size_bytes) for x in world.leases() if x.device}
    assert held >= {
        (pod["metadata"]["uid"], f"devices/{devices_of(pod)[0]}", gib_of(pod) * GIB)
        for pod in placed.values()
    }
    while sizes:
        world.installation.delete_pods(*placed)
        sizes = {name: gib for name, gib in sizes.items() if name not in placed}
        placed = sizes and wait_until(placed_if_no_more_fit, 60)
    wait_until(lambda: not world.leases())


def test_small_pods_do_not_pass_a_large_one_for_good(world):
    world.fill("b", "c")
    world.daemons["a"].admin.lease(10 * GIB, gpu=1)
    running = [f"small-{number}" for number in range(5)]
    world.submit(*(pod_object(name, "2Gi") for name in running))
    wait_until(lambda: len(world.placed()) == 5, 30)
    only_a = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    world.submit(pod_object("large", "8Gi", spec=only_a))
    wait_until(lambda: world.queued() == {"a": ["large"]})
    for name in running[:4]:
        world.submit(pod_object(f"then-{name}", "2Gi"))
        world.await_refusal(f"then-{name}", "had no GPU with 2 GiB")
        world.installation.delete_pods(name)
    assert world.await_placement("large")["spec"]["nodeName"] == "a"
    assert world.placed().keys() == {"large", running[4]}
    world.installation.delete_pods()
    wait_until(lambda: len(world.leases()) == 5)


def test_a_higher_priority_goes_first_and_suspends_a_pod_that_allows_it(world):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    for name, value in {"high": 1000, "higher": 1_000_000}.items():
        world.cluster.apply(kind | {"metadata": {"name": name}, "value": value})
    world.fill("b", "c")
    world.daemons["a"].admin.lease(10 * GIB, gpu=1)
    api = world.daemons["a"].admin
    low = pod_object("low", "8Gi", agent=True, spec={"priorityClassName": "high"})
    low["spec"]["containers"][0]["env"][-1] = {"name": "GPUKEEPER_ALLOW", "value": "suspend"}
    world.submit(low)
    with world.run(world.await_placement("low")) as job:
        job(f"{START}; data = filled(7 * GIB)")
        world.submit(pod_object("early", "8Gi"))
        world.await_refusal("early", "had no GPU with 8 GiB")
        world.submit(pod_object("urgent", "8Gi", spec={"priorityClassName": "higher"}))
        world.await_placement("urgent")
        assert api.job_state(job) == "SUSPENDED"
        assert sorted(x.priority for x in world.leases() if x.priority) == [522, 732]
        world.installation.delete_pods("urgent")
        assert job("holds(data)")
        assert "early" not in world.placed()


def test_a_runtime_that_takes_only_cdi_names_gets_those(world):
    world.extender.kill()
    world.start_extender("--cdi_kind=runtime.nvidia.com/gpu")
    world.submit(pod_object("pair", "1Gi", gpu_count="2"))
    pod = world.await_placement("pair")
    leases = {lease.name: lease.device for lease in world.leases()}
    assert devices_of(pod) == [
        x.replace("devices/", "runtime.nvidia.com/gpu=") for x in leases.values()
    ]
    world.extender.kill()
    world.daemons[pod["spec"]["nodeName"]].admin.DeleteLease(name=max(leases))
    world.start_extender()
    wait_until(lambda: {lease.name: lease.device for lease in world.leases()} == leases)


def test_a_pod_is_tried_again_when_room_appears_that_kubernetes_cannot_see(world):
    lease = world.fill(*NAMES)[0]
    world.submit(pod_object("patient", "8Gi"))
    world.await_refusal("patient", "3 node(s) had no GPU with 8 GiB available or reclaimable")
    world.daemons["a"].admin.DeleteLease(name=lease.name)
    assert f"devices/{devices_of(world.await_placement('patient'))[0]}" == lease.device


def test_a_pod_that_fits_only_after_a_reclaim_is_placed(world):
    world.fill("a", "b")
    world.daemons["c"].admin.lease(10 * GIB, gpu=1)
    world.submit(pod_object("notebook", "2Gi", agent=True, memory_limit=" None"))
    with world.run(world.await_placement("notebook")) as notebook:
        notebook(f"{START}; data = filled(GIB); cache(8 * GIB)")
        world.submit(pod_object("urgent", "7Gi"))
        with world.run(world.await_placement("urgent")) as urgent:
            assert urgent(f"{START}; holds(filled({7 * GIB - CONTEXT}))")
        assert notebook("holds(data)")
    assert [len(lease.room_steps) for lease in world.leases()] == [0] * 6 + [1]


@pytest.mark.parametrize("agent", [True, False])
def test_a_placed_pod_can_allocate_what_it_asked_for(world, agent):
    world.submit(pod_object("pair", "10Gi", agent, gpu_count="2"))
    pod = world.await_placement("pair")
    node = pod["spec"]["nodeName"]
    api, machine = world.daemons[node].admin, world.machines[node]
    assert [api.lease_state(x) for x in world.leases()] == ["HELD" if agent else "CLAIMED"] * 2
    assert sorted(devices_of(pod)) == sorted(gpu.uuid for gpu in machine.gpus())
    with world.run(pod) as job:
        job("from driver import *")
        for device in (0, 1):
            assert job(f"start({device}); holds(filled({10 * GIB - CONTEXT}))")
        assert all(lease.used_bytes > 9 * GIB for lease in world.leases())
    ended = json.dumps({"status": {"phase": "Succeeded"}})
    world.cluster.kubectl("patch", "pod/pair", "-n", "default", "--subresource=status", "-p", ended)
    wait_until(lambda: not world.leases())


def test_a_dead_daemon_and_lost_or_cordoned_gpus_get_no_pods(world):
    world.daemons["a"].kill()
    world.machines["b"].fault(0, "lost")
    world.daemons["b"].admin.CordonDevice(name="devices/1")
    world.daemons["c"].admin.CordonDevice(name="devices/0")
    world.submit(*(pod_object(f"pod-{number}", "5Gi") for number in range(4)))
    wait_until(lambda: len(world.placed()) == 2, 30)
    waiting = min(world.installation.pods().keys() - world.placed().keys())
    world.await_refusal(waiting, "1 node(s) had no gpukeeperd that answers")
    world.await_refusal(waiting, "1 node(s) had no GPU healthy and uncordoned")
    usable = world.machines["c"].gpus()[1].uuid
    assert [devices_of(pod) for pod in world.placed().values()] == [[usable]] * 2
    world.start_daemon("a")
    assert world.await_placement(waiting)["spec"]["nodeName"] == "a"


@pytest.mark.parametrize(("placement", "gpus"), [("pack", 1), ("spread", 6)])
def test_pods_of_a_burst_are_packed_or_spread(world, placement, gpus):
    world.submit(*(pod_object(f"pod-{n}", "1Gi", placement=placement) for n in range(6)))
    placed = [world.await_placement(f"pod-{number}") for number in range(6)]
    assert len({devices_of(pod)[0] for pod in placed}) == gpus


def test_an_agent_without_its_socket_counts_as_none(world):
    pod = pod_object("unmounted", "10Gi", agent=True)
    pod["spec"]["containers"][0]["volumeMounts"].pop()
    world.submit(pod)
    api = world.daemons[world.await_placement("unmounted")["spec"]["nodeName"]].admin
    assert [api.lease_state(lease) for lease in world.leases()] == ["CLAIMED"]


def with_variables(name, *containers):
    """A pod of 1 GiB, whose containers each have that as NVIDIA_VISIBLE_DEVICES."""
    pod = pod_object(name, "1Gi")
    (sound,) = pod["spec"]["containers"]
    forms = {"leased": sound["env"], "missing": []}
    pod["spec"]["containers"] = [
        sound
        | {
            "name": f"c{number}",
            "env": forms.get(value, [{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}]),
        }
        for number, value in enumerate(containers)
    ]
    return pod


def test_pods_without_the_annotation_are_bound_and_those_that_would_run_wrongly_wait(world):
    prefixed, labelled = pod_object("prefix"), pod_object("label")
    prefixed["metadata"]["annotations"] = {"gpukeeper.io/memory": "1Gi"}
    labelled["metadata"]["labels"] = {"gpukeeper/memory": "1Gi"}
    mistakes = [
        (pod_object("size", "8g"), "gpukeeper/memory: '8g' is ambiguous"),
        (pod_object("milli", "512m"), "did you mean 512Mi?"),
        (pod_object("count", "1Gi", gpu_count="0"), "gpukeeper/gpu-count is '0'"),
        (pod_object("bare", "24000"), "did you mean 24000MiB?"),
        (pod_object("alone", gpu_count="2"), "gpukeeper/memory is ''"),
        (pod_object("limit", "2Gi", memory_limit="1Gi"), "a size of at least"),
        (pod_object("way", "1Gi", placement="tight"), "pack or spread"),
        (pod_object("huge", "11Gi"), "no GPU as large as 11 GiB"),
        (pod_object("spelling", memroy="1Gi"), "gpukeeper/memroy is unknown"),
        (pod_object("beside", "1Gi", gpus="2"), "gpukeeper/gpus is unknown"),
        (prefixed, "gpukeeper.io/memory is unknown"),
        (labelled, "is a label but must be an annotation"),
        (pod_object("forgotten"), "lacks the annotation gpukeeper/memory"),
        (with_variables("missing", "missing"), "no container has NVIDIA_VISIBLE_DEVICES"),
        (with_variables("twin", "leased", "missing"), "container c1 lacks NVIDIA_VISIBLE_DEVICES"),
        (with_variables("all", "all"), "container c0 sets NVIDIA_VISIBLE_DEVICES itself"),
        (with_variables("second", "leased", "0"), "container c1 sets NVIDIA_VISIBLE_DEVICES"),
    ]
    plain = with_variables("plain", "missing")
    plain["metadata"]["annotations"] = {}
    world.submit(plain, *(pod for pod, _ in mistakes))
    assert "gpukeeper/devices" not in world.await_placement("plain")["metadata"]["annotations"]
    for pod, saying in mistakes:
        world.await_refusal(pod["metadata"]["name"], saying)
    assert not world.leases()
    mend = ["annotate", "pod/size", "-n", "default", "--overwrite", "gpukeeper/memory=8Gi"]
    world.cluster.kubectl(*mend)
    world.await_placement("size")
    sidecars = with_variables("sidecars", "leased", "void", "missing")
    sidecars["spec"]["containers"][2]["image"] = "proxy"
    world.submit(sidecars)
    world.await_placement("sidecars")


def test_a_size_may_be_any_quantity_of_kubernetes_or_of_the_cli(world):
    sizes = {"8G": 8e9, "1500M": 1.5e9, "2e9": 2e9, "+1.5Gi": 1.5 * GIB, "900000k": 9e8}
    sizes |= {"1073741824": GIB, " 2 gib\r\n": 2 * GIB, "3GB": 3e9}
    pods = [pod_object(f"pod-{n}", text, placement=" Spread") for n, text in enumerate(sizes)]
    world.submit(*pods)
    uids = [world.await_placement(pod["metadata"]["name"])["metadata"]["uid"] for pod in pods]
    leased = {lease.holder.pod_uid: lease.size_bytes for lease in world.leases()}
    assert [leased[uid] for uid in uids] == list(sizes.values())


def test_only_shared_nodes_whose_gpus_nobody_else_hands_out_are_used(world):
    plugins = ["nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"]
    plugins += ["aliyun.com/gpu-mem", "volcano.sh/vgpu-number"]
    harmless = {"nvidia.com/hostdev": "2", "amd.com/gpu": "1", "nvidia.com/gpu": "0"}
    others = [node_object(f"plugin-{n}", **{name: "2"}) for n, name in enumerate(plugins)]
    others += [node_object("private", shared=False), node_object("dra")]
    others += [node_object("harmless", **harmless)]
    pool = {"name": "dra", "generation": 1, "resourceSliceCount": 1}
    others += [
        {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "dra"}}
        | {"spec": {"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": pool}}
    ]
    world.cluster.apply(*others)
    try:
        world.submit(pod_object("huge", "11Gi"))
        world.await_refusal("huge", "1 node(s) lacked the label gpukeeper/shared=true")
        for name in plugins:
            world.await_refusal("huge", f"1 node(s) advertised {name},")
        world.await_refusal("huge", "1 node(s) had GPUs that the DRA driver gpu.nvidia.com owns")
        world.await_refusal("huge", "1 node(s) had no gpukeeperd that answers")
    finally:
        world.cluster.attempt("delete", "--filename=-", objects=others)


def test_a_refusal_evicts_nobody(world):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    world.cluster.apply(urgent | {"metadata": {"name": "urgent"}})
    world.submit(*(pod_object(f"low-{number}", "10Gi") for number in range(6)))
    wait_until(lambda: len(world.placed()) == 6, 30)
    world.submit(pod_object("high", "5Gi", spec={"priorityClassName": "urgent"}))
    world.await_refusal("high", "had no GPU with 5 GiB")
    pods = world.installation.pods()
    assert "nominatedNodeName" not in pods.pop("high")["status"]
    assert ["deletionTimestamp" in pod["metadata"] for pod in pods.values()] == [False] * 6


def test_a_bind_that_the_api_server_refuses_gives_the_lease_back(world):
    world.submit(pod_object("gated", "5Gi", spec={"schedulingGates": [{"name": "test/wait"}]}))
    uid = world.installation.pods()["gated"]["metadata"]["uid"]
    request = {"PodName": "gated", "PodNamespace": "default", "PodUID": uid, "Node": "a"}
    assert "schedulingGates" in world.extender.call("/bind", json.dumps(request))[1]
    assert (len(world.daemons["a"].admin.events("LEASE_CHANGED")), world.leases()) == (3, [])


def test_leases_are_renewed_and_a_restart_leaks_none_and_takes_lapsed_ones_again(world):
    world.submit(*(pod_object(name, "3Gi") for name in ("kept", "lapsed", "gone")))
    pods = {name: world.await_placement(name) for name in ("kept", "lapsed", "gone")}
    leases = {lease.holder.pod_uid: lease for lease in world.leases()}
    kept, lapsed, _ = (leases[pod["metadata"]["uid"]] for pod in pods.values())
    world.extender.kill()
    world.installation.delete_pods("gone")
    world.daemons[pods["lapsed"]["spec"]["nodeName"]].admin.DeleteLease(name=lapsed.name)
    others = world.daemons["c"].admin.lease(GIB, gpu=None, holder={"pod_uid": "0" * 32})
    world.start_extender()
    expected = {(lease.name, lease.device) for lease in (kept, lapsed, others)}
    wait_until(lambda: {(lease.name, lease.device) for lease in world.leases()} == expected)

    api = world.daemons[pods["kept"]["spec"]["nodeName"]].admin

    def renewed_since(lease):
        now = api.GetLease(name=lease.name)
        return now.expire_time.ToNanoseconds() > lease.expire_time.ToNanoseconds() and now

    # Once as it starts, and again by itself, without a process or an event of the pod's.
    renewed = wait_until(lambda: renewed_since(kept), 60)
    wait_until(lambda: renewed_since(renewed), 60)


def test_the_extender_serves_only_the_scheduler_and_explains_bad_requests(world):
    call, files = world.extender.call, world.installation.files
    assert call("/bind", "{}", files("viewer")) == (403, "Only scheduler.gpukeeper may call.\n")
    stranger = Certificate("scheduler.gpukeeper", issuer=Certificate()).files()
    for own in ({}, stranger):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            call("/bind", "{}", own | {"ca.crt": files("viewer")["ca.crt"]})
    for path, body, saying in [
        ("/filter", "{", ""),
        ("/filter", '{"Pod": {}, "Nodes": {}}', "nodeCacheCapable"),
        ("/prioritize", "[]", "required"),
        ("/bind", '{"PodName": 7}', "required"),
    ]:
        status, text = call(path, body)
        assert (status, saying in text) == (400, True), text
    status, text = call("/filter", '{"NodeNames": [' + "[]," * 2_000_000 + "[]]}")
    assert (status, "JSON values" in text) == (413, True), text


@pytest.mark.unsanitized
def test_the_account_can_neither_delete_nor_change_pods(installation):
    account = "--as=system:serviceaccount:gpukeeper:gpukeeper-scheduler"
    for verb, resource in [("delete", "pods"), ("patch", "pods"), ("get", "secrets")]:
        asked = installation.cluster.attempt("auth", "can-i", verb, resource, account)
        assert asked.stdout == "no\n"


@pytest.mark.unsanitized
def test_the_api_server_accepts_the_examples(installation):
    for name in ("notebook.yaml", "inference-server.yaml"):
        example = yaml.safe_load((EXAMPLES / name).read_text())
        assert "created" in installation.cluster.apply(example, flags=["--dry-run=server"])


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "--kube_api"),
        (["--kube_api=https://127.0.0.1:1"], "--tls_dir"),
        (["--kube_api=https://127.0.0.1:1", "--listen=9472"], "HOST:PORT"),
        (["--kube_api=https://127.0.0.1:1", "--tls_dir=none"], "--fleet"),
    ],
)
def test_bad_flags_are_explained(package, flags, saying):
    done = subprocess.run([package.extender, *flags], capture_output=True, text=True, env={})
    assert (done.returncode, saying in done.stderr) == (1, True), done.stderr
