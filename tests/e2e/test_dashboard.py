"""The Grafana dashboard's queries, on a real Prometheus that scrapes the daemon."""

import contextlib
import json
import math
import socket
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from support import GIB, wait_until
from support.tools import tool

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def query(daemon, tmp_path):
    """Gives the values of a query's series."""
    targets = [{"targets": [daemon.http_address]}]
    scrape = {"job_name": "gpukeeper", "scrape_interval": "1s", "static_configs": targets}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def query(text):
        with contextlib.closing(HTTPConnection(address, timeout=20)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': text})}")
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]

    command = [tool("prometheus", "prometheus"), f"--web.listen-address={address}"]
    log = tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stderr=file) as server:
        try:
            wait_until(lambda: "ready to receive" in log.read_text(), 60)
            yield query
        finally:
            server.kill()


def test_every_panel_shows_the_right_figure(api, package, query, job, machine):
    wait_until(lambda: query("gpukeeper_queue_wait_seconds_count") == [0], 60)
    full = api.lease(10 * GIB, gpu=1)
    granted = api.lease(8 * GIB, gpu=1, queue=True)
    api.lease(4 * GIB, gpu=1, queue=True)
    api.DeleteLease(name=full.name)
    api.granted(granted)
    wait_until(lambda: query("gpukeeper_queue_wait_seconds_count") == [1])
    wait_until(lambda: query("gpukeeper_owner_used_bytes"))

    dashboard = json.loads((package.root / "share/gpukeeper/dashboard.json").read_text())
    shown = {
        panel["title"]: sorted(
            value
            for target in panel["targets"]
            for value in query(target["expr"].replace("$instance", ".+"))
        )
        for panel in dashboard["panels"]
    }
    for title in ("Longest wait now", "Time in the queue, over the last hour"):
        times = shown.pop(title)
        assert times
        assert all(math.isfinite(time) and 0 < time < 60 for time in times)
    used = machine.process_bytes()[job.pid]
    assert shown == {
        "Requests waiting": [1],
        "Memory available": [22 * GIB - used],
        "GPUs that take work": [3],
        "Leased, by owner": [8 * GIB],
        "Used, by user": [used],
        "Waited for, by owner": [4 * GIB],
        "Available, by GPU": [2 * GIB, 10 * GIB - used, 10 * GIB],
        "Leases, by state": [0, 0, 0, 0, 8 * GIB],
    }
