"""How the CLI looks, fails and completes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import GIB, MIB, wait_until
from support.cli import Cli
from support.machine import output_of

ESCAPE = "\x1b["


def test_memory_is_an_aligned_table_in_human_units(cli, machine):
    with machine.workload("--device=2", "--live=4.5GiB"):
        assert cli("memory").splitlines()[:3] == [
            "GPU       USED       FREE  AVAILABLE     TOTAL  USAGE",
            "  0  5.014 GiB  4.986 GiB  4.986 GiB  10.6 GiB  [##########----------]  50%",
            "  1        0 B     10 GiB     10 GiB  10.6 GiB  [--------------------]   0%",
        ]


def test_a_lost_gpu_is_shown_beside_the_others(cli, api, machine):
    machine.fault(1, "lost")
    done = cli.run("devices")
    assert [line.count(b" lost ") for line in done.stdout.splitlines()] == [0, 0, 1, 0]
    assert (done.returncode, max(map(len, done.stdout.splitlines())) <= 80) == (9, True)
    listed = json.loads(cli.run("memory --json").stdout)["devices"]
    assert ["freeBytes" in memory for memory in listed] == [True, False, True]
    assert listed[1]["error"]["reason"] == "DEVICE_LOST"
    done = cli.run("memory")
    assert (done.returncode, done.stdout.count(b"10 GiB")) == (9, 4)
    assert re.search(rb"GPU 1: .*NVML_ERROR_GPU_IS_LOST", done.stderr)


def test_the_compute_mode_is_listed_where_one_is_unusual(cli, machine):
    assert "MODE " not in cli("devices").replace("\n", " ")
    machine.fault(1, "exclusive")
    assert "exclusive" in cli("devices").splitlines()[2]


def test_a_context_can_be_deleted_without_a_driver(cli, api, machine, context):
    machine.fault("all", "mismatch")
    wait_until(lambda: api.health() == "NOT_SERVING")
    assert "differ in version" in cli.fails("node", 9)
    cli("context delete test --gpu 0")
    assert machine.context_pids() == set()


def test_colour_and_progress_are_only_for_a_terminal(cli, api, machine, context):
    assert ESCAPE not in cli("devices")
    assert f"{ESCAPE}32mhealthy" in cli.on_terminal("devices")
    assert ESCAPE not in cli.on_terminal("devices", NO_COLOR="1")
    api.buffer(context, "b", 4 * MIB)
    assert "50%  2 MiB of 4 MiB" in cli.on_terminal("buffer read test/b out")
    assert "garble" in cli.on_terminal("buffer read test/b")
    machine.fault(0, "hang")
    assert "Waiting for the daemon" in cli.on_terminal("context sync test --timeout 1.5s")


@pytest.mark.parametrize(
    ("line", "code", "saying"),
    [
        ("", 2, "SUBCOMMANDS"),
        ("pool", 2, "trim"),
        ("pool shrink test", 2, "gpukeeper pool --help"),
        ("pool trin test", 2, "Did you mean 'trim'?"),
        ("pool trim test --keep 8 G", 2, "'8 G' is ambiguous"),
        ("pool trim test/", 2, "CONTEXT/ID"),
        ("context list --gpu=", 2, "is empty"),
        ("node --server ./", 3, "That is a folder"),
        ("buffer advise test/b set-read-mostly host", 2, "takes no location"),
        ("pool trim", 2, "POOL is required"),
        ("pool trim test --keep 8G", 2, "'8G' is ambiguous"),
        ("pool set test", 2, "--release-threshold"),
        ("pool delete test", 2, "test/ID"),
        ("limits set test --stack-size 1MiB", 2, "CUDA_ERROR_INVALID_VALUE"),
        ("limits set test --device-runtime-pending-launch-count -1", 2, "whole number"),
        ("context create c", 2, "Say which GPU with --gpu"),
        ("context create c --gpu 0 --idle-timeout 90", 2, "lacks a unit"),
        ("context show twin", 2, "the GPUs 1, 2 each"),
        ("context show 0/test", 2, "--gpu"),
        ("devices GPU-", 2, "ambiguous"),
        ("buffer advise test/b set-fast", 2, "set-read-mostly"),
        ("buffer read test/b out --offset 1 --length 4", 2, "pass the end"),
        ("buffer write test/b five", 2, "has 5 bytes"),
        ("node --server 9470", 2, "HOST:PORT"),
        ("node --tls-ca absent", 2, "absent"),
        ("buffer write test/b absent", 1, "No such file"),
        ("buffer write test/b .", 1, "Could not read"),
        ("buffer read test/b /dev/full", 1, "No space"),
        ("node --server absent.sock", 3, "absent.sock. There is no such socket"),
        ("memory 7", 4, "The node has 0 (GPU-"),
        ("pool trim absent", 4, "context list"),
        ("buffer create test --size 1TiB", 6, "out of memory"),
        ("buffer advise test/b set-read-mostly", 7, "not managed"),
        ("buffer create test/b --size 5", 7, "exists"),
    ],
)
def test_a_failure_has_its_exit_code_and_names_its_cause(
    cli, api, context, tmp_path, line, code, saying
):
    for gpu in (1, 2):
        api.CreateContext(parent=f"devices/{gpu}", context_id="twin")
    buffer = api.buffer(context, "b", 4)
    api.WriteBuffer(name=buffer, data=b"kept")
    for name in ("five", "out"):
        (tmp_path / name).write_text("12345")
    assert saying in cli.fails(line, code)
    assert api.ReadBuffer(name=buffer).data == b"kept"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "five": "12345",
        "out": "12345",
    }


def test_a_blank_argument_does_not_widen_the_target(cli):
    for line in ("memory", "context list --gpu", "node --server"):
        assert b"is empty" in cli.run(line, "").stderr


def test_a_unit_may_be_a_word_of_its_own(cli, tmp_path):
    assert "5m30s" in cli("context create --idle-timeout 5 m 30s c --gpu 0")
    cli("pool create c/p")
    assert cli.json("buffer create c/b --size=8 MB --pool c/p")["sizeBytes"] == "8000000"
    assert len(cli.run("buffer read c/b --length 1 KiB").stdout) == 1024
    assert not any(tmp_path.iterdir())


def test_reading_to_a_link_or_standard_output(cli, api, context, tmp_path):
    api.WriteBuffer(name=api.buffer(context, "b", 3), data=b"new")
    assert cli("buffer read test/b /dev/stdout") == "new"
    (tmp_path / "file").write_text("old")
    (tmp_path / "link").symlink_to("file")
    cli("buffer read test/b link")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "file").read_text()) == (True, "new")
    with (tmp_path / "file").open("rb", buffering=0) as rest:
        rest.read(1)
        assert cli("buffer write test/b - --offset 1", stdin=rest) == "Wrote 2 B.\n"


def test_an_interrupted_read_leaves_the_old_file_alone(cli, api, context, tmp_path):
    api.buffer(context, "b", 8 * GIB)
    (tmp_path / "file").write_text("old")
    (tmp_path / "link").symlink_to("file")
    with cli.start("buffer read test/b link") as reading:
        wait_until(lambda: any(tmp_path.glob("*.partial")))
        reading.terminate()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "file": "old",
        "link": "old",
    }


def test_a_daemon_that_dies_during_a_call_is_not_one_that_was_never_there(
    cli, api, daemon, context
):
    os.kill(api.GetContext(name=context).pid, signal.SIGSTOP)
    with cli.start("context delete test", stderr=subprocess.PIPE, text=True) as deleting:
        wait_until(lambda: api.state(context) == "DELETING")
        daemon.kill()
        assert "may have been done" in deleting.stderr.read()
    assert deleting.returncode == 3


def test_a_server_that_never_answers_is_not_connected_to(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        line = f"node --timeout 300ms --server 127.0.0.1:{silent.getsockname()[1]}"
        assert "Cannot connect" in cli.fails(line, 3)


def test_denial_and_timeout(cli, daemon, machine, context):
    error = json.loads(cli.fails(f"pool trim test --json --server {daemon.address}", 5))
    assert error["reason"] == "ROLE_REQUIRED"
    assert str(daemon.socket) in error["message"]
    machine.fault(0, "hang")
    cli.fails("context sync test --timeout 500ms", 8)


def test_it_finds_the_daemon_that_run_started(package, daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKEEPER_RUNTIME_DIR", str(daemon.folder))
    Cli(package, "", tmp_path)("context create found --gpu 0")
    assert daemon.admin.state("devices/0/contexts/found") == "READY"
    monkeypatch.setenv("GPUKEEPER_RUNTIME_DIR", str(daemon.folder / "other"))
    assert "other/api.sock. There is no" in Cli(package, "", tmp_path).fails("node", 3)


@pytest.mark.timeout(400)
def test_every_command_has_examples_that_work(cli, package, daemon, api, tmp_path, start_job):
    job = start_job(GPUKEEPER_ALLOW="suspend", GPUKEEPER_WAIT="1m")

    def commands_under(line):
        found = cli.run("__complete " + line, "").stdout.decode().split()
        return [command for word in found for command in commands_under(f"{line} {word}")] or [line]

    (tmp_path / "weights.bin").write_bytes(b"weights")
    variables = {
        **os.environ,
        "GPUKEEPER_SERVER": str(daemon.socket),
        "PATH": f"{package.cli.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    lines = {" ".join(line.split()[:2]) for line in commands_under("") if "completion" not in line}
    assert len(lines) > 20
    for line in ["", *sorted(lines)]:
        examples = re.findall(
            r"^  (gpukeeper .*)", cli("help " + line).partition("Examples:")[2], re.M
        )
        assert examples, line
        for example in examples:
            for context in api.ListContexts(parent="devices/-").contexts:
                if not context.process:
                    api.DeleteContext(name=context.name)
            for lease in api.ListLeases().leases:
                api.DeleteLease(name=lease.name)
            api.UncordonDevice(name="devices/0")
            if line.startswith("lease"):
                api.lease(GIB, lease_id="train")
            if not line.startswith("driver"):
                api.AttachDriver()
                scratch = api.CreateContext(parent="devices/0", context_id="scratch").name
                api.CreatePool(parent=scratch, pool_id="small", pool={"max_size_bytes": 256 * MIB})
                api.buffer(scratch, "weights", 8 * MIB, "MANAGED")
            if line == "cancel":
                api.leave_available(GIB)
                job.send("fits(2 * GIB)")
                wait_until(api.waits)
            output_of(
                ["bash", "-eo", "pipefail", "-c", example.replace("4242", str(job.pid))],
                cwd=tmp_path,
                env=variables,
            )
            if line == "suspend":
                api.ResumeProcess(name=job.name)
            if line == "cancel":
                assert job.receive() is False


# Each prints what its shell would offer for a line. zsh's own functions are stood in for.
COMPLETERS = {
    "bash": 'source <(gpukeeper completion bash); read -ra COMP_WORDS <<<"$1"; '
    'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _gpukeeper gpukeeper; echo "${COMPREPLY[@]}"',
    "zsh": "compdef() {}; compadd() { print -- ${(P)2} }; source <(gpukeeper completion zsh); "
    "words=(${=1}); CURRENT=$#words; _gpukeeper",
    "fish": "gpukeeper completion fish | source; complete -C $argv[2]",
}


@pytest.mark.parametrize("shell", COMPLETERS)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("gpukeeper --server x po", ["pool"]),
        ("gpukeeper pool trim c --k", ["--keep"]),
        ("gpukeeper pool trim c --j", ["--json"]),
        ("gpukeeper pool set c --follow-events o", ["off", "on"]),
        ("gpukeeper buffer create c --kind p", ["plain", "pool"]),
        ("gpukeeper buffer advise --gpu 0 c/b unset-r", ["unset-read-mostly"]),
    ],
)
def test_completion(package, tmp_path, shell, line, offered):
    path = f"{package.cli.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [shell, "-c", COMPLETERS[shell], shell, line],
        env={"PATH": path, "HOME": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == offered, done.stderr


def test_install_agent_replaces_the_file_only_when_it_differs(cli, package, tmp_path):
    installed = tmp_path / "new/folder" / package.agent.name
    assert cli("install-agent new/folder", umask=0o077).endswith("is installed.\n")
    assert installed.stat().st_mode & 0o777 == 0o644
    assert cli.json("install-agent new/folder") == {"changed": False}
    installed.write_bytes(b"old")
    with installed.open("rb") as in_use:
        assert cli.json("install-agent new/folder") == {"changed": True}
        assert in_use.read() == b"old"
    assert installed.read_bytes() == package.agent.read_bytes()
    assert list(installed.parent.iterdir()) == [installed]
    assert "Could not create" in cli.fails(f"install-agent {installed}/below", 2)
