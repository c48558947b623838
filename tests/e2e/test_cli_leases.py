"""`lease`, `suspend`, `resume` and `run --memory`."""

import json
import os
import re
import signal
import subprocess

import pytest

from support import GIB, wait_until
from support.daemon import children_of
from support.job import START


def start_shell(cli, options, script):
    """Runs a script that prints a line once it is ready."""
    run = cli.start(
        f"run {options} -- sh -c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    run.first_line = run.stdout.readline().decode()
    return run


def test_a_lease_from_creation_to_deletion(cli, start_job):
    created = cli("lease create train --memory 6 GiB --gpu 0 --ttl 1h")
    assert "Leased 6 GiB on GPU 0 as train." in created
    assert re.search(r"0 +train +held +6 GiB +6 GiB +- +- +in (1h|59m)", cli("lease list"))
    job = start_job(**dict(re.findall(r"([A-Z_]+)=(\S+)", created)))
    assert re.search(rf"State +claimed(.|\n)*Processes +{job.pid}", cli("lease show train"))
    assert "Renewed until" in cli("lease renew train")

    assert "2 GiB short" in cli.fails("lease create --memory 6GiB --gpu 0", 6)
    error = json.loads(cli.fails("lease create --memory 6GiB --gpu 0 --json", 6))
    assert [int(value) for key, value in error.items() if "ytes" in key] == [4 * GIB, 2 * GIB]
    cli("lease delete train")
    cli.fails("lease show train", 4)


def test_a_lease_lasts_as_long_as_its_command_when_run_is_killed(cli, api):
    with start_shell(cli, "--memory 1GiB", "echo $$; read line") as run:
        holder = f"processes/{run.first_line.strip()}-"
        wait_until(lambda: api.ListLeases().leases[0].holder.process.startswith(holder))
        run.kill()
        run.wait()
        assert len(api.ListLeases().leases) == 1


def test_run_leaves_the_lease_to_what_its_command_leaves_behind(cli, api):
    with start_shell(cli, "--memory 1GiB", "exec 3<&0; cat <&3 & echo") as run:
        assert run.wait() == 0
        assert len(api.ListLeases().leases) == 1


def test_a_dry_run_shows_the_plan(cli, api, start_job):
    job = start_job(f"{START}; filled(4 * GIB)", GPUKEEPER_ALLOW="suspend")
    plan = cli(f"lease create --memory 8GiB --gpu 0 --may-suspend {job.pid} --dry-run")
    assert plan == f"Would lease 8 GiB on GPU 0.\n  suspend {job.pid} (4.546 GiB)\n"
    assert api.job_history() == []


def test_suspend_and_resume(cli, api, start_job):
    jobs = [start_job(GPUKEEPER_ALLOW="suspend") for _ in range(2)]
    for job in jobs:
        assert "is suspended" in cli(f"suspend {job.pid} --for 1h")
    assert "nothing has changed.\nIt is due back at" in cli(f"suspend {jobs[0].pid} --for 1s")
    assert cli("processes").count("suspended") == 2
    assert "Due back" in cli(f"processes {jobs[0].pid}")
    lease = api.lease(10 * GIB)
    assert "stays suspended" in cli.fails("resume --all", 6)
    api.DeleteLease(name=lease.name)
    assert cli("resume --all").count("is running") == 2
    assert cli("resume --all") == "No process is suspended.\n"
    assert "GPUKEEPER_ALLOW" in cli.fails(f"suspend {start_job().pid}", 5)


def test_run_picks_the_gpus_passes_the_exit_code_on_and_releases(cli, api):
    api.lease(9 * GIB, gpu=1, lease_id="other")
    script = "echo $CUDA_VISIBLE_DEVICES; read line; exit 42"
    with start_shell(cli, "--memory 8GiB --gpus 2", script) as run:
        uuids = [device.uuid for device in api.ListDevices().devices]
        assert run.first_line == f"{uuids[0]},{uuids[2]}\n"
        (shell,) = children_of(run.pid)

        def holders():
            return [lease.holder.process.split("-")[0] for lease in api.ListLeases().leases[1:]]

        wait_until(lambda: holders() == [f"processes/{shell}"] * 2)
    assert run.returncode == 42
    assert [lease.name for lease in api.ListLeases().leases] == ["leases/other"]


@pytest.mark.parametrize(("trap", "code"), [("trap 'exit 7' TERM", 7), (":", 128 + signal.SIGTERM)])
def test_run_passes_signals_on(cli, api, trap, code):
    with start_shell(cli, "--memory 1GiB", f"{trap}; echo; read line") as run:
        run.terminate()
        assert run.wait(20) == code
    assert not api.ListLeases().leases


def test_run_waits_for_room_only_if_asked_and_if_that_can_help(cli, api):
    lease = api.lease(9 * GIB)
    cli.fails("run --memory 8GiB --gpu 0 -- true", 6)
    assert "Waiting" not in cli.fails("run --memory 11GiB --wait 1h -- true", 6)
    assert "Waiting" in cli.fails("run --memory 8GiB --gpu 0 --wait 1s -- true", 6)
    with cli.start("run --memory 8GiB --gpu 0 --wait 1m -- true", stderr=subprocess.PIPE) as run:
        assert b"number 1 in the queue" in run.stderr.readline()
        api.DeleteLease(name=lease.name)
        assert run.wait(20) == 0


def test_run_keeps_to_the_visible_gpus(package, daemon, api):
    run = [
        package.cli,
        "-s",
        daemon.socket,
        "run",
        "-m",
        "1GiB",
        "printenv",
        "CUDA_VISIBLE_DEVICES",
    ]
    shown = subprocess.check_output(run, env=os.environ | {"CUDA_VISIBLE_DEVICES": "2"}, text=True)
    assert shown.strip() == api.GetDevice(name="devices/2").uuid


def test_runs_lease_outlasts_a_restart_of_the_daemon(cli, daemon, start_daemon, machine):
    with start_shell(cli, "--memory 8GiB --gpu 0", "echo; read line; true") as run:
        daemon.kill()
        api = start_daemon(machine, folder=daemon.folder).admin
        wait_until(lambda: machine.used_bytes() == 8 * GIB)
    assert (run.returncode, api.ListLeases().leases) == (0, [])


def test_run_says_when_the_limit_has_failed_its_command(cli, api, machine, package):
    job = machine.command(package.simulator, "workload", "--live=3GiB")
    done = cli.run("run --memory 2GiB --", *job)
    assert b"The limit of 2 GiB refused 1 of the job's allocations" in done.stderr
    assert "refused so far: 1" in cli("events --kind LIMIT_REACHED")


def test_run_does_not_take_inherited_children_for_its_commands(cli, api, package):
    script = f"{package.cli} run --memory 8GiB -- true > >(cat)"
    assert cli("run -- bash -c", script) == ""
    assert not api.ListLeases().leases


def test_run_explains_mistakes_and_leaves_no_lease(cli, api, daemon):
    assert "Could not run" in cli.fails("run --memory 1GiB -- no-such-program", 127)
    assert "Could not run" in cli.fails("run --memory 1GiB -- /etc/passwd", 126)
    assert not api.events("LEASE_CHANGED")
    assert "but is 360000s" in cli.fails("lease create -m 1GiB --ttl 100h", 2)
    assert "--memory" in cli.fails("run --gpus 2 -- true", 2)
    assert "above 0" in cli.fails("run --memory 0 -- true", 2)
    assert "did you mean 24000MiB?" in cli.fails("run --memory 24000 -- true", 2)
    assert "did you mean 8GiB?" in cli.fails("lease resize train --memory 8", 2)
    assert "or give 'none'" in cli.fails("run --memory 1GiB --limit off -- true", 2)
    assert "api.sock" in cli.fails(f"-s {daemon.address} run --memory 1GiB -- true", 2)
    assert not api.ListLeases().leases


def test_run_outwaits_a_slow_suspension_and_the_job_returns(cli, api, machine, start_job):
    job = start_job(f"{START}; data = filled(4 * GIB)", GPUKEEPER_ALLOW="suspend")
    machine.fault(0, "checkpoint-stalls")
    line = f"--timeout 1s run --memory 8GiB --gpu 0 --may-suspend {job.pid} -- true"
    with cli.start(line, stderr=subprocess.PIPE) as run:
        wait_until(lambda: any(event.HasField("error") for event in api.events("CHANGE")))
        machine.fault(0, "none")
        assert f"Made room: suspend {job.pid}" in run.stderr.read().decode()
    assert (run.returncode, job("holds(data)")) == (0, True)


@pytest.mark.parametrize(
    ("variables", "options", "code", "saying"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, ["-m", "1GiB"], 2, "is empty"),
        ({"CUDA_VISIBLE_DEVICES": "7"}, ["-m", "1GiB"], 4, "CUDA_VISIBLE_DEVICES: No GPU"),
        ({"GPUKEEPER_LEASE": "train"}, [], 2, "not the ids"),
    ],
)
def test_run_explains_a_bad_variable(package, daemon, variables, options, code, saying):
    run = [package.cli, "-s", daemon.socket, "run", *options, "true"]
    done = subprocess.run(run, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, saying in done.stderr) == (code, True), done.stderr


def test_a_batchs_id_leads_to_its_leases(cli):
    cli("lease create pair -m 1GiB --gpus 2")
    assert "such as pair-0" in cli.fails("lease delete pair", 4)


@pytest.mark.parametrize("variables", [{"CUDA_VISIBLE_DEVICES": "0"}, {}])
def test_run_in_a_confined_job_leases_the_gpu_that_it_has(daemon, api, machine, package, variables):
    def run(*words):
        command = machine.command(package.cli, "-s", daemon.socket, "run", "-m", "2GiB", *words)
        confined = os.environ | {"GPUKEEPER_SIM_GPUS": "2"} | variables
        return subprocess.run(command, env=confined, capture_output=True, text=True)

    done = run(
        "--", "sh", "-c", f"echo $CUDA_VISIBLE_DEVICES; {package.simulator} workload --live=3GiB"
    )
    assert done.stdout.split()[0] == api.GetDevice(name="devices/2").uuid
    assert "The limit of 2 GiB refused 1" in done.stderr
    assert (
        "GPU 0 is out of this job's reach. Leave --gpu out, or give 2."
        in run("--gpu=0", "true").stderr
    )
