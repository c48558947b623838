"""Jobs with shards under a real Slurm, over simulated GPUs, from a copy of the package."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import GIB, wait_until
from support.machine import SimulatedMachine, output_of
from support.package import Package
from support.slurm import USER, Slurm

pytestmark = [pytest.mark.unsanitized, pytest.mark.long_file, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def slurm():
    with (
        tempfile.TemporaryDirectory(prefix="gk-slurm-", dir="/tmp") as folder,
        Slurm(Path(folder)) as slurm,
    ):
        slurm.folder.chmod(0o755)
        slurm.start()
        yield slurm


@pytest.fixture(scope="module")
def installed(slurm, package):
    return Package(shutil.copytree(package.root, slurm.folder / "gpukeeper", symlinks=True))


class Node:
    """Its GPUs have 10 GiB, and a shard is 1 GiB."""

    def __init__(self, slurm, package, start_daemon):
        self.slurm, self.package, self._start_daemon = slurm, package, start_daemon
        self.folder = Path(tempfile.mkdtemp(dir=slurm.folder))
        flags = ["--gpus=4", "--memory=10GiB", "--reverse-cuda-order"]
        self.machine = SimulatedMachine(package, self.folder / "gpus", flags)
        self.folder.chmod(0o755)
        for path in self.folder.rglob("*"):
            path.chmod(0o777)
        self.devices = [f"devices/{gpu.uuid}" for gpu in self.machine.gpus()]
        self.start_daemon()
        self.set_prolog()

    def start_daemon(self):
        self.daemon = self._start_daemon(self.machine, folder=self.folder).once_ready()
        self.api = self.daemon.admin

    def with_driver(self, *words):
        libraries = f"{self.package.root}/lib/gpukeeper/sim:$LD_LIBRARY_PATH"
        return (
            f"env GPUKEEPER_SIM_DIR={self.machine.folder} LD_LIBRARY_PATH={libraries} "
            + " ".join(map(str, words))
        )

    def set_prolog(self, *flags, before=""):
        program = [self.package.root / "bin/gpukeeper-slurm", "--shard_size=1GiB"]
        here = [f"--server={self.daemon.user_socket}", f"--scontrol={self.slurm.scontrol}"]
        self.slurm.task_prolog.write_text(
            f"#!/bin/sh\n{before}\nexec {self.with_driver(*program, *here, *flags)}\n"
        )

    def workload(self, size):
        return self.with_driver(self.package.simulator, "workload", f"--live={size}")

    def leases(self):
        return list(self.api.ListLeases().leases)


@pytest.fixture
def node(slurm, installed, start_daemon):
    yield Node(slurm, installed, start_daemon)
    slurm.cancel_all()
    # A node that is drained or down has a reason.
    assert slurm.run("sinfo", "--noheader", "--list-reasons") == ""


def test_all_steps_and_tasks_share_one_lease_on_slurms_gpu(slurm, node):
    slurm.submit("sleep 600", "--gres=gpu:1")
    step = "srun --overlap --ntasks=2 --gres=shard:2"
    job = slurm.submit(
        f"{step} {node.workload('1GiB')} & until [ -e go-$SLURM_JOB_ID ]; do sleep 0.1; done; "
        f"{node.workload('3GiB')}; {node.workload('2GiB')}",
        "--gres=shard:6",
        "--ntasks=2",
    )
    slurm.await_output(job, "is ready", 2)
    (lease,) = node.leases()
    assert (lease.name, lease.slurm_job_id, lease.owner) == (
        f"leases/slurm-{job}",
        job,
        USER.pw_name,
    )
    assert (lease.device, lease.size_bytes, lease.limit_bytes) == (
        node.devices[1],
        6 * GIB,
        6 * GIB,
    )
    (slurm.folder / f"work/go-{job}").touch()
    assert "CUDA_ERROR_OUT_OF_MEMORY" in slurm.await_output(job, "is ready", 3)
    (lease,) = node.leases()
    assert (lease.used_bytes // GIB, lease.refused_allocations, lease.unenforced_reason) == (
        5,
        1,
        "",
    )
    assert [gpu.used_bytes > GIB for gpu in node.machine.gpus()] == [False, True, False, False]

    def usage(by):
        return output_of(
            [node.package.cli, "usage", f"--by={by}", f"--server={node.daemon.socket}"]
        )

    wait_until(lambda: f"slurm-{job} " in usage("job"))
    assert USER.pw_name in usage("user")
    assert "slurm" not in usage("pod")


def test_a_first_step_with_fewer_shards_gets_the_jobs_and_they_outlast_it(slurm, node):
    script = "srun --gres=shard:1 true; echo between; read _; srun " + node.workload("4GiB")
    command = slurm.command("salloc", "--gres=shard:5", "sh", "-c", script)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as shell:
        try:
            assert shell.stdout.readline() == "between\n"
            (lease,) = node.leases()
            assert lease.size_bytes == 5 * GIB
            # This one is younger, so its end shows that the job's TTL has passed too.
            node.api.lease(GIB, ttl=3)
            wait_until(lambda: len(node.leases()) == 1)
            print(file=shell.stdin, flush=True)
            assert "is ready" in shell.stdout.readline()
            assert [(x.create_time, x.used_bytes // GIB) for x in node.leases()] == [
                (lease.create_time, 4)
            ]
        finally:
            slurm.cancel_all()
            shell.stdin.close()


@pytest.mark.parametrize("end", ["exit", "cancel", "kill", "cancel without a daemon"])
def test_the_lease_ends_with_the_job(slurm, node, end):
    job = slurm.submit(f"exec {node.workload('1GiB')}", "--gres=shard:8")
    slurm.await_output(job, "is ready")
    (lease,) = node.leases()
    pid = node.api.GetProcess(name=lease.processes[0]).pid
    if end == "cancel without a daemon":
        node.daemon.kill()
        slurm.cancel_all()
        node.start_daemon()
    elif end == "cancel":
        slurm.run("scancel", str(job))
    else:
        os.kill(pid, signal.SIGTERM if end == "exit" else signal.SIGKILL)
    wait_until(lambda: not node.leases())
    wait_until(lambda: node.api.available(0) == 10 * GIB)


def test_jobs_follow_each_other_on_a_full_node_and_wait_for_outsiders(slurm, node):
    for _ in range(3):
        slurm.submit("sleep 600", "--gres=gpu:1")
    outsider = node.api.lease(4 * GIB, 3, ttl=8)
    jobs = [slurm.submit("echo ran", "--gres=shard:9") for _ in range(2)]
    wait_until(lambda: node.api.queue() == [f"slurm-{jobs[0]}"], 60)
    # As when it has expired during a stall.
    node.api.DeleteLease(name=f"leases/slurm-{jobs[0]}")
    node.api.RenewLease(name=outsider.name)
    for job in jobs:
        slurm.await_output(job, "ran")
    assert "gpukeeper: The task had to wait for 9 GiB" in slurm.output(jobs[0])


def test_a_daemon_that_is_down_fails_only_new_jobs_and_drains_nothing(slurm, node):
    node.set_prolog("--wait=1s")
    running = slurm.submit(
        "echo started; until [ -e down-$SLURM_JOB_ID ]; do sleep 0.1; done; srun "
        f"{node.workload('3GiB')}",
        "--gres=shard:2",
    )
    slurm.await_output(running, "started")
    node.daemon.kill()
    refused = slurm.run("srun", "--gres=shard:2", "echo", "ran", succeeds=False)
    assert "gpukeeper: The task cannot have its GPU memory." in refused
    assert "gpukeeperd is still running" in refused
    assert "ran\n" not in refused
    assert slurm.run("srun", "--quiet", "--gres=gpu:1", "echo", "ran") == "ran\n"
    (slurm.folder / f"work/down-{running}").touch()
    slurm.await_output(running, "CUDA_ERROR_OUT_OF_MEMORY")

    node.set_prolog(before="touch prolog-$SLURM_JOB_ID")
    patient = slurm.submit("echo ran", "--gres=shard:2")
    wait_until((slurm.folder / f"work/prolog-{patient}").exists, 60)
    node.start_daemon()
    slurm.await_output(patient, "ran\n")


def test_a_confined_job_gets_the_gpu_that_it_knows_as_0(slurm, node):
    confine = "export GPUKEEPER_SIM_GPUS=2 CUDA_VISIBLE_DEVICES=0"
    node.set_prolog(before=confine)
    job = slurm.submit(f"{confine}; {node.workload('1GiB')}", "--gres=shard:2")
    slurm.await_output(job, "is ready")
    assert [(x.device, x.used_bytes // GIB) for x in node.leases()] == [(node.devices[2], 1)]


def test_a_process_without_the_agent_can_have_the_jobs_memory(slurm, node):
    late = f"env -u CUDA_INJECTION64_PATH {node.workload('64MiB')}"
    job = slurm.submit(late, "--gres=shard:8")
    slurm.await_output(job, "is ready")
    wait_until(lambda: node.leases()[0].unenforced_reason)
    wait_until(lambda: node.machine.used_bytes() < GIB)
    assert node.api.available(0) < 3 * GIB


def test_each_part_of_a_heterogeneous_job_has_its_own_lease(slurm, node):
    script = slurm.folder / "work/parts.sh"
    script.write_text("#!/bin/sh\nsrun --het-group=1 sleep 600\n")
    parts = ["--gres=shard:5", ":", "--partition=second", "--gres=shard:4"]
    job = int(slurm.run("sbatch", "--parsable", *parts, script))
    wait_until(lambda: len(node.leases()) == 2, 60)
    assert [(x.slurm_job_id, x.size_bytes) for x in node.leases()] == [
        (job, 5 * GIB),
        (job + 1, 4 * GIB),
    ]


def test_run_takes_no_second_lease_in_a_job_with_shards(slurm, node):
    run = [node.package.cli, f"--server={node.daemon.user_socket}", "run", "--memory=6GiB", "true"]
    assert "of its shards already" in slurm.run("srun", "--gres=shard:2", *run, succeeds=False)


def test_a_taken_id_and_a_submitting_jobs_token_do_no_harm(slurm, node):
    inner = "sbatch --parsable --gres=gpu:1 --wrap='echo token=$GPUKEEPER_LEASE_SLURM.'"
    job = slurm.submit(f"{inner}; srun echo step; sleep 600", "--gres=shard:2", "--hold")
    node.api.CreateLease(
        lease_id=f"slurm-{job}", lease={"size_bytes": GIB, "device": node.devices[0]}
    )
    slurm.run("scontrol", "release", str(job))
    submitted = int(slurm.await_output(job, "step").split()[0])
    assert slurm.await_output(submitted, ".") == "token=.\n"
    assert [(x.name, x.size_bytes) for x in node.leases()][1:] == [
        (f"leases/slurm-{job}.1", 2 * GIB)
    ]


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("--shard_size=1024", "did you mean 1024MiB"),
        ("--shard_size=8GiB", "16 GiB"),
        ("--wait=5", "lacks a unit"),
        ("--scontrol=/no/scontrol", "/no/scontrol"),
    ],
)
def test_a_bad_setting_is_explained_to_the_job(slurm, node, flag, saying):
    node.set_prolog(flag)
    assert saying in slurm.run("srun", "--gres=shard:2", "true", succeeds=False)


def test_a_process_without_the_agent_has_its_jobs_memory_on_a_full_gpu(slurm, node):
    """As in a container that does not mount it: first, and again after one with the agent."""
    bare = f"env -u CUDA_INJECTION64_PATH {node.workload('3GiB')}"
    steps = [bare, node.workload("1GiB"), bare]
    job = slurm.submit(
        "".join(
            f"until [ -e go-$SLURM_JOB_ID-{n} ]; do sleep 0.1; done; {step}; "
            for n, step in enumerate(steps)
        ),
        "--gres=shard:4",
    )
    wait_until(node.leases, 60)
    rest = node.api.lease(node.api.available())
    for n in range(len(steps)):
        wait_until(lambda: node.machine.used_bytes() < rest.size_bytes + GIB // 2)
        assert node.api.available() == 0
        (slurm.folder / f"work/go-{job}-{n}").touch()
        assert "OUT_OF_MEMORY" not in slurm.await_output(job, "is ready", n + 1)
        if steps[n] != bare:
            wait_until(lambda: node.machine.used_bytes() > rest.size_bytes + 3 * GIB)
        (process,) = wait_until(lambda: node.api.ListProcesses().processes)
        os.kill(process.pid, signal.SIGKILL)
