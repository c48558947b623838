"""`--fleet` and `fit`."""

import json
import os
import re
import signal
import subprocess

import pytest

from support import GIB
from support.job import START, Job
from support.pod import seeing


@pytest.fixture
def nodes(simulate, start_daemon):
    machines = {name: simulate("--gpus=2", "--memory=10GiB") for name in ("a", "b", "c")}
    return {n: (each, start_daemon(each, f"--node_name={n}")) for n, each in machines.items()}


@pytest.fixture
def fleet(nodes):
    return "--fleet " + ",".join(str(daemon.socket) for _, daemon in nodes.values())


def places(text):
    return re.findall(r"^(\w) +(\d) +.*B +(now|after.*?) *$", text, re.M)


def test_one_table_shows_every_node(cli, nodes, fleet):
    nodes["b"][1].admin.lease(3 * GIB, gpu=1, lease_id="train")
    assert re.findall(r"^(\w) +2 .* serving", cli(f"{fleet} node"), re.M) == ["a", "b", "c"]
    assert cli(f"{fleet} devices").count("healthy") == 6
    assert re.search(r"^b +1 +3 GiB +7 GiB +7 GiB", cli(f"memory {fleet}"), re.M)
    entries = cli.json(f"{fleet} memory")["nodes"]
    assert [(e["name"], len(e["response"]["devices"])) for e in entries] == [(n, 2) for n in "abc"]

    assert re.search(r"== b .*\n.*\n.* train .*\n== c", cli(f"{fleet} lease list"))
    listed = cli.json(f"{fleet} lease list")["nodes"]
    assert [len(entry["response"].get("leases", [])) for entry in listed] == [0, 1, 0]


def test_dead_and_stopped_nodes_are_marked_and_hide_no_other(cli, nodes, fleet):
    nodes["a"][1].kill()
    os.kill(nodes["b"][1].process.pid, signal.SIGSTOP)
    try:
        done = cli.run(f"{fleet} memory --json")
        assert places(cli(f"{fleet} fit 8GiB")) == [("c", "0", "now"), ("c", "1", "now")]
    finally:
        os.kill(nodes["b"][1].process.pid, signal.SIGCONT)
    entries = json.loads(done.stdout)["nodes"]
    assert done.returncode == 3
    assert [entry["name"] for entry in entries if "error" not in entry] == ["c"]
    assert len(entries) == 3


@pytest.mark.parametrize("command", ["processes", "events", "lease list"])
def test_a_dead_node_does_not_hide_the_failure_of_a_live_one(cli, nodes, fleet, command):
    nodes["a"][1].kill()
    assert "b: No GPU has the index" in cli.fails(f"{fleet} {command} --gpu 7", 4)
    cli.fails(f"{fleet} {command} --gpu 0", 3)


def test_fit_says_that_no_node_answers(cli, nodes, fleet):
    for _, daemon in nodes.values():
        daemon.kill()
    cli.fails(f"{fleet} fit 1GiB", 3)


def test_a_name_is_looked_up_and_tls_is_used(cli, secure, tmp_path):
    for name, data in secure.files("viewer.test").items():
        (tmp_path / name).write_bytes(data)
    port = secure.daemon.tls_address.rpartition(":")[2]
    shown = cli(f"--fleet localhost:{port},127.0.0.1:{port} --tls-dir {tmp_path} node")
    assert shown.count("serving") == 1


def test_fit_lists_room_now_or_else_after_reclaiming(cli, nodes, fleet):
    for name, gpu in [("a", 0), ("a", 1), ("b", 0), ("c", 1)]:
        nodes[name][1].admin.lease(10 * GIB, gpu=gpu)
    machine, daemon = nodes["c"]
    with Job(machine, daemon.agent_socket, GPUKEEPER_ALLOW="reclaim") as job:
        job(f"{START}; cache(8 * GIB)")
        assert places(cli(f"{fleet} fit 8GiB")) == [("b", "1", "now")]
        both = places(cli(f"{fleet} fit 8GiB --with-reclaim"))
        assert both == [("b", "1", "now"), ("c", "0", "after reclaiming 6.562 GiB")]
        nodes["b"][1].admin.CordonDevice(name="devices/1")
        (place,) = cli.json(f"{fleet} fit 8GiB")["nodes"]
        assert (place["name"], len(place["response"]["devices"])) == ("c", 1)
        assert machine.used_bytes() > 8 * GIB
        assert "on 2 GPUs" in cli.fails(f"{fleet} fit 8GiB --gpus 2", 6)
        viewer = cli.run(f"--fleet {daemon.address} fit 8GiB")
        assert (viewer.returncode, b"could reclaim" in viewer.stdout) == (6, True)


def test_all_jobs_of_a_fleet_are_resumed(cli, nodes, fleet):
    (machine, daemon), (other_machine, other) = nodes["a"], nodes["c"]
    with (
        Job(machine, daemon.agent_socket, GPUKEEPER_ALLOW="suspend") as job,
        Job(other_machine, other.agent_socket, GPUKEEPER_ALLOW="suspend") as crowded_out,
    ):
        for each, its_daemon in ((job, daemon), (crowded_out, other)):
            each(START)
            its_daemon.admin.suspend(each)
        rival = other.admin.lease(10 * GIB)
        assert cli.run(f"{fleet} resume --all").returncode == 6
        assert daemon.admin.job_state(job) == "RUNNING"
        other.admin.DeleteLease(name=rival.name)
        assert f"Process {crowded_out.pid} is running" in cli(f"{fleet} resume --all")
    nodes["b"][1].kill()
    assert cli.run(f"{fleet} --allow-empty resume --all").returncode == 3


def test_a_name_without_addresses_is_an_error_unless_allowed(package, machine, tmp_path):
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    without_dns = seeing(machine, {"/etc/nsswitch.conf": tmp_path / "nsswitch.conf"})
    command = without_dns.command(package.cli, "--fleet=nobody.invalid", "resume", "--all")
    assert subprocess.run(command, capture_output=True).returncode == 3
    assert subprocess.run([*command, "--allow-empty"], capture_output=True).returncode == 0


def test_a_fleet_is_otherwise_only_read(cli, fleet):
    for line in ("cordon 0", "resume 1", "events --follow", "run -- true", "top"):
        assert "read once" in cli.fails(f"{fleet} {line}", 2)
    assert "excludes" in cli.fails(f"{fleet} --server x.sock node", 2)
    assert "no host" in cli.fails("--fleet 9470 node", 2)
