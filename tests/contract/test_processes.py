"""Who uses the GPU, with or without the agent."""

import os
import pwd
import signal
import subprocess
import time

import pytest

from support import GIB, MIB, wait_until
from support.api import refused
from support.daemon import stat_fields
from support.job import job_environment


def test_a_process_without_the_agent(api, machine, cli):
    began = time.time()
    with machine.workload("--live=1GiB") as job:
        (process,) = api.ListProcesses().processes
        gpu = api.GetDevice(name=process.devices[0].device)
        (usage,) = api.ListProcesses(parent=gpu.name).devices
        assert process.name == f"processes/{job.pid}-{stat_fields(job.pid)[19]}"
        assert (process.pid, process.container_pid) == (job.pid, job.pid)
        assert (process.command, process.user_id) == ("gpukeeper-sim", os.getuid())
        assert process.user == pwd.getpwuid(os.getuid()).pw_name
        assert began - 1 < process.start_time.seconds + 1 < time.time() + 1
        assert process.used_bytes == pytest.approx(
            machine.process_bytes()[job.pid], abs=machine.precision
        )
        assert process.used_bytes > GIB
        assert (
            process.used_bytes + usage.unattributed_bytes
            == api.GetMemoryInfo(name=gpu.name).used_bytes
        )
        assert not process.HasField("agent")
        assert not process.HasField("reclaimable_bytes")
        assert (
            api.GetProcess(name=f"processes/{job.pid}")
            == api.GetProcess(name=process.name)
            == process
        )
        assert cli("ps").splitlines()[1].split()[:4] == [
            str(gpu.index),
            str(job.pid),
            process.user,
            "gpukeeper-sim",
        ]

        with refused("FAILED_PRECONDITION", "NO_AGENT", saying="gpukeeper run"):
            api.ReclaimMemory(name=process.name)
        assert "gpukeeper run" in cli.fails(f"pool trim pid-{job.pid}", 7)
    assert not api.ListProcesses().processes
    with refused("NOT_FOUND"):
        api.GetProcess(name=process.name)


def test_a_reused_pid_is_not_acted_on(api, job):
    job("cache(64 * MIB)")
    earlier = f"{job.pid}-{int(stat_fields(job.pid)[19]) - 1}"
    for call, name in (
        (api.GetProcess, f"processes/{earlier}"),
        (api.ReclaimMemory, f"processes/{earlier}"),
        (api.TrimPool, f"devices/0/contexts/pid-{earlier}/pools/default"),
    ):
        with refused("NOT_FOUND", saying="reused"):
            call(name=name)
    assert api.GetPool(name=f"{job.context}/pools/default").reserved_bytes == 64 * MIB


def test_gpukeeper_run_and_reclaim(cli, api, machine, package):
    workload = machine.command(
        "env",
        "CUDA_DEVICE_ORDER=PCI_BUS_ID",
        package.simulator,
        "workload",
        "--live=1GiB",
        "--cached=2GiB",
    )
    with cli.start("run --allow reclaim --", *workload, stdout=subprocess.PIPE) as job:
        try:
            assert b"is ready" in job.stdout.readline()
            process = api.GetProcess(name=f"processes/{job.pid}")
            assert (process.reclaimable_bytes, process.agent.allowed) == (2 * GIB, ["reclaim"])
            assert not process.may_have_more_reclaimable
            assert "reclaimable 2 GiB" in cli(f"processes {job.pid}")
            assert f"pid-{job.pid}-" in cli("context list")
            assert "2 GiB" in cli(f"pool show pid-{job.pid}")
            assert cli(f"reclaim {job.pid} --dry-run").endswith("Would release at most 2 GiB.\n")
            assert cli("reclaim --gpu 0").endswith("2 GiB\nReleased 2 GiB.\n")
            assert "Nothing is cached" in cli("reclaim", process.name)
        finally:
            job.terminate()
    assert job.returncode == 0


def test_another_user_in_other_namespaces(api, daemon, machine, package, new_folder):
    """As in a pod: the agent's folder is mounted read-only, and api.sock is out of sight."""
    as_root = os.geteuid() == 0
    unshare = ["unshare", "--pid", "--mount", "--kill-child", "--mount-proc"]
    unshare += [] if as_root else ["--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no pid and mount namespaces")
    mounts = {"package": package.root, "agent": daemon.agent_socket.parent}
    command = ["/mnt/package/bin/gpukeeper-sim", "workload", "--live=1MiB", "--cached=1GiB"]
    if machine.simulated:
        mounts["node"] = machine.folder
        machine.folder.chmod(0o777)
        (machine.folder / "node.state").chmod(0o666)
        command = [command[0], "run", "/mnt/node", "--", *command]
    stage = new_folder()
    stage.chmod(0o755)
    script = ""
    for name, source in mounts.items():
        (stage / name).mkdir()
        script += (
            f"mount --bind -o {'rw' if name == 'node' else 'ro'} '{source}' {stage}/{name} && "
        )
    script += f'mount --rbind {stage} /mnt && mount -t tmpfs none /tmp && cd / && exec "$@"'
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if as_root else []
    variables = job_environment(
        package,
        "/mnt/agent/agent.sock",
        CUDA_INJECTION64_PATH="/mnt/package/lib/libgpukeeper_agent.so",
        ASAN_OPTIONS="detect_leaks=0",
    )
    whole = [*unshare, "sh", "-c", script, "sh", *user, *command]
    with subprocess.Popen(whole, env=variables, stdout=subprocess.PIPE) as outer:
        try:
            assert outer.stdout.readline().startswith(b"Workload 1 is ready")
            (process,) = api.ListProcesses().processes
            assert stat_fields(process.pid)[1] == str(outer.pid)
            assert (process.container_pid, process.user_id) == (
                1,
                65534 if as_root else os.getuid(),
            )
            assert process.used_bytes > GIB
            assert api.ReclaimMemory(name=process.name).released_bytes == GIB
            os.kill(process.pid, signal.SIGTERM)
            assert outer.wait(20) == 0
        finally:
            outer.kill()
    wait_until(lambda: not machine.context_pids())
