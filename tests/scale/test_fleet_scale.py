"""For a quiet machine, not for CI: 200 daemons of 8 GPUs on loopback, over mutual TLS."""

import contextlib
import json
import os
import re
import time
from pathlib import Path
from statistics import median, quantiles

import pytest

from support import wait_until
from support.cluster import Cluster
from support.daemon import stat_fields
from support.machine import output_of
from support.pod import wrapped
from support.scheduling import Extender, Installation, node_object, pod_object

NODES = 200


def cpu_seconds(pid):
    return sum(map(int, stat_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def children_cpu_seconds():
    return os.times().children_user + os.times().children_system


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def milliseconds_for(connection, path, body):
    began = time.perf_counter()
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    assert (response.status, bool(response.read())) == (200, True)
    return 1000 * (time.perf_counter() - began)


def measure_filter(extender, names, report):
    body = json.dumps({"Pod": pod_object("pod", "8Gi", agent=True), "NodeNames": names}).encode()
    assert json.loads(extender.call("/filter", body)[1])["NodeNames"] == names
    with contextlib.closing(extender.connect()) as connection:
        calls = [("/filter", body), ("/readyz", None)]
        rounds = [[milliseconds_for(connection, *call) for call in calls] for _ in range(2000)]
    filters, empties = zip(*rounds, strict=True)
    for what, times in (("filter", filters), ("an empty call", empties)):
        report(f"{what}: {median(times):.2f} ms, p99 {quantiles(times, n=100)[98]:.2f}")
    return quantiles(filters, n=100)[98]


@pytest.mark.timeout(900)
def test_200_nodes(package, simulate, start_daemon, new_folder, report):
    names = [f"node-{number:03}" for number in range(NODES)]
    with Cluster(new_folder()) as cluster:
        cluster.start()
        installation = Installation(cluster)
        cluster.apply(*map(node_object, names))
        machine = simulate("--gpus=8", "--memory=80GiB")
        # Or the simulator's polling for XIDs would take 2 cores.
        machine.fault("all", "forbidden")
        flags = [*installation.daemon_flags, "--http_listen="]
        # They stand for other machines, and so yield to what is measured.
        remote = wrapped(machine, ["chrt", "--idle", "0"])
        daemons = [start_daemon(remote, *flags, f"--node_name={name}") for name in names]
        for daemon in daemons:
            daemon.admin.ListDevices()

        fleet = ",".join(daemon.tls_address for daemon in daemons)
        command = [package.cli, f"--fleet={fleet}", f"--tls-dir={installation.root}/viewer", "node"]
        times, before = [], children_cpu_seconds()
        for _ in range(5):
            began = time.perf_counter()
            assert output_of(command).count("serving") == NODES
            times.append(time.perf_counter() - began)
        report(f"the whole view: {median(times):.2f} s, at worst {max(times):.2f}")
        report(f"of which the CLI's CPU: {(children_cpu_seconds() - before) / len(times):.2f} s")

        with Extender(installation, package, daemons[:1], new_folder() / "log") as extender:
            alone = resident_mib(extender.process.pid)
        with Extender(installation, package, daemons, new_folder() / "log") as extender:
            wait_until(lambda: f"{NODES} of {NODES}" in extender.log())
            pid = extender.process.pid
            before, began = cpu_seconds(pid), time.monotonic()
            # Not a wait: the span that is measured.
            time.sleep(20)
            share = (cpu_seconds(pid) - before) / (time.monotonic() - began)
            report(f"following: {100 * share:.1f}% of a core")
            report(f"resident: {resident_mib(pid):.0f} MiB, and {alone:.0f} with one node")
            p99 = measure_filter(extender, names, report)
    assert max(times) < 2
    assert p99 < 5
