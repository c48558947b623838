"""What ListProcesses says of unusual processes and nodes, and `gpukeeper run`."""

import copy
import os
import signal
import subprocess

import pytest

from support import GIB, wait_until
from support.api import outcome, refused
from support.cli import Cli
from support.daemon import private_flags
from support.job import START
from support.machine import output_of
from support.pod import seeing
from support.tour import POD


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=2", "--memory=10GiB")


def test_kinds_odd_names_and_memory_without_a_process(api, cli, start_job):
    graphics = start_job(GPUKEEPER_SIM_KIND="graphics")
    graphics(r"import ctypes; ctypes.CDLL(None).prctl(15, b'a) 1 \xff\n\x1b[')")
    start_job(GPUKEEPER_SIM_KIND="mps")
    start_job(f"{START}; cache(GIB); call('cuDevicePrimaryCtxReset_v2', 0)")
    listed = cli.json("processes --gpu 0")
    assert [p["devices"][0]["kinds"] for p in listed["processes"]] == [
        ["COMPUTE", "GRAPHICS"],
        ["MPS"],
    ]
    assert listed["processes"][0]["command"] == "a) 1 ???["
    assert listed["devices"][0]["unattributedBytes"] == str(GIB)
    assert "(no process)" in cli("processes")
    assert not api.ListProcesses(device="devices/1").processes
    wait_until(lambda: "(a) 1 ???[)" in cli("events"))
    assert listed["processes"][0]["commandLine"] == "python puppet.py"
    assert "python puppet.py" in cli("top")


def test_a_pod_is_named_from_its_cgroup_and_the_log_folders(
    machine, package, start_daemon, tmp_path
):
    uid, container = "0f3c2a1e-7b44-4d5a-9c10-5e6f7a8b9c0d", "5d" * 32
    (tmp_path / f"pods/ml-team_train-0_{uid}").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(f"0::/kubepods/burstable/pod{uid}/{container}\n")
    with machine.workload() as job:
        in_a_pod = seeing(machine, {f"/proc/{job.pid}/cgroup": tmp_path / "cgroup"})
        daemon = start_daemon(in_a_pod, f"--pod_logs_dir={tmp_path}/pods")
        (process,) = daemon.viewer.ListProcesses().processes
        assert (process.container_id, process.pod_uid) == (container, uid)
        assert (process.pod_namespace, process.pod_name) == ("ml-team", "train-0")
        for line in ("processes", "top", "events"):
            wait_until(
                lambda line=line: "ml-team/train-0" in Cli(package, daemon.address, tmp_path)(line)
            )
        pod = {"namespace": "ml-team", "pod": "train-0", "pod_uid": uid}
        assert daemon.metric("pod_memory_used_bytes", **pod) == [process.used_bytes]
    assert daemon.metric("pod_memory_used_bytes") == []


def test_a_list_longer_than_the_first_guess(api, simulate, start_daemon, package):
    machine = simulate("--memory=80GiB")
    command = machine.command(package.simulator, "workload", "--live=0")
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(40)]
    try:
        assert all(job.stdout.readline() for job in jobs)
        listed = start_daemon(machine).viewer.ListProcesses().processes
        assert [process.pid for process in listed] == sorted(job.pid for job in jobs)
    finally:
        for job in jobs:
            job.kill()
            job.communicate()


def test_a_lost_gpu_is_reported_and_never_an_empty_list(api, cli, machine, job):
    machine.fault(1, "lost")
    listed = api.ListProcesses()
    assert ([p.pid for p in listed.processes], listed.devices[1].error.reason) == (
        [job.pid],
        "DEVICE_LOST",
    )
    assert "GPU 1" in cli.fails("processes", 9)
    with refused("UNAVAILABLE", "DEVICE_LOST"):
        api.ListProcesses(device="devices/1")


def test_a_viewer_can_look_but_not_reclaim(daemon, job):
    assert daemon.viewer.GetProcess(name=job.name).pid == job.pid
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
        daemon.viewer.ReclaimMemory(name=job.name)


@pytest.fixture
def unshare():
    """The words that run a program in a pid namespace of its own."""
    words = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*words, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no pid namespace")
    return words


@pytest.mark.parametrize("trusting", [False, True])
def test_outside_the_hosts_pid_namespace_it_says_so_and_does_not_act(
    machine, package, new_folder, tmp_path, unshare, trusting
):
    folder = new_folder()
    flags = [*private_flags(folder), f"--trust_pids={trusting}"]
    cli = Cli(package, str(folder / "api.sock"), tmp_path)
    command = [*unshare, *machine.command(package.daemon, *flags)]
    with machine.workload() as job, subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until(lambda: cli.run("node").returncode == 0)
            done = cli.run("processes")
            assert str(job.pid).encode() in done.stdout
            assert (b"host's pid namespace" in done.stderr) != trusting
            if not trusting:
                for line in ("processes 1", "reclaim 1", "reclaim --gpu 0", "pool trim pid-1"):
                    assert "UNTRUSTED_PID" in cli.fails(line + " --json", 7)
        finally:
            daemon.kill()


def test_a_daemon_that_cannot_see_holders_neither_ends_nor_starves_them(
    daemon, machine, job, start_daemon, unshare
):
    api, used = daemon.admin, machine.used_bytes()
    running = api.lease(GIB, ttl=1, holder={"process": job.name})
    starting = api.lease(GIB, holder={"pod_uid": POD})
    api.lease(GIB, gpu=1, ttl=2)
    daemon.kill()
    hidden = copy.copy(machine)
    hidden.command = lambda *words: [*unshare, *machine.command(*words)]
    blind = start_daemon(hidden, folder=daemon.folder)
    try:
        wait_until(lambda: not blind.admin.ListLeases(device="devices/1").leases)
        wait_until(lambda: "cannot tell" in blind.admin.GetLease(name=starting.name).error.message)
        assert blind.admin.lease_state(running) == "CLAIMED"
        assert machine.used_bytes() == used
    finally:
        blind.kill()


def test_a_lease_ends_with_its_holder_in_the_daemons_own_pid_namespace(
    machine, package, new_folder, unshare
):
    folder = new_folder()
    cli = f"{package.cli} --server {folder}/api.sock"
    script = f"""
        {package.daemon} {" ".join(private_flags(folder))} >/dev/null &
        until {cli} memory >/dev/null; do sleep 0.1; done
        lease=$({cli} lease create own --memory 1GiB --limit none --ttl 5s --json)
        export GPUKEEPER_LEASE=$(echo "$lease" | sed -n 's/.*"token": "\\([^"]*\\)".*/\\1/p')
        {cli} run -- {package.simulator} workload &
        until {cli} lease list --json | grep CLAIMED; do sleep 0.1; done
        kill $!
        while {cli} lease list --json | grep -q leases/own; do sleep 0.1; done
    """
    assert "CLAIMED" in output_of([*unshare, *machine.command("bash", "-ec", script)], timeout=60)


def test_mistaken_pids_get_a_hint(cli, job):
    assert "Under a launcher" in cli.fails(f"reclaim {os.getpid()}", 4)
    assert f"say pid-{job.pid}" in cli.fails(f"pool list {job.pid}", 4)
    assert "--gpu" in cli.fails("reclaim 0", 2)


def test_bad_names(api):
    for name in (
        "",
        "4242",
        "processes/",
        "processes/0",
        "processes/-1",
        "processes/1-",
        "processes/1-x",
        "processes/9999999999",
        "processes/1/x",
    ):
        for call in (api.GetProcess, api.ReclaimMemory):
            assert outcome(call, name=name).code == "INVALID_ARGUMENT", name
    assert outcome(api.GetContext, name="devices/0/contexts/pid-x").code == "INVALID_ARGUMENT"


def test_run_passes_on_words_signals_and_the_exit_code(cli, daemon, package):
    words = ["", "--json", "[a,b]", "--timeout", "5", "m", "--"]
    for line in ("run --", "run", "--timeout 5 m run --allow limits"):
        assert cli(line, "printf", "%s|", *words) == "|".join(words) + "|"
    show = "echo $CUDA_INJECTION64_PATH $GPUKEEPER_AGENT_SOCKET $GPUKEEPER_ALLOW; exit 42"
    done = cli.run("run --allow limits --allow reclaim sh -c", show)
    assert (done.returncode, done.stdout.decode().split()) == (
        42,
        [str(package.agent), str(daemon.agent_socket), "limits,reclaim"],
    )
    assert cli.run("run sh -c", "kill -TERM $$").returncode == -signal.SIGTERM
    assert "No such file" in cli.fails("run absent-program", 127)
    assert "COMMAND is required" in cli.fails("run --", 2)
    assert "'all' cannot be allowed" in cli.fails("run --allow all true", 2)


def test_run_does_not_displace_a_profiler(package):
    variables = os.environ | {"CUDA_INJECTION64_PATH": "/opt/profiler.so"}
    done = subprocess.run([package.cli, "run", "true"], env=variables, capture_output=True)
    assert (done.returncode, b"/opt/profiler.so" in done.stderr) == (2, True)
