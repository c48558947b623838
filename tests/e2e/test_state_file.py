import contextlib
import sqlite3
from pathlib import Path

import pytest

from support import GIB, wait_until
from support.api import enum_name, refused
from support.damage import DAMAGES, check_refused
from support.tools import ROOT


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_or_newer_file_is_left_alone(daemon, machine, kind):
    daemon.admin.lease(GIB)
    assert daemon.stop() == 0
    check_refused(machine, daemon, kind)


def test_moving_it_away_gives_a_fresh_start(daemon, machine, start_daemon):
    daemon.admin.lease(GIB)
    daemon.kill()
    daemon.state_file.rename(daemon.folder / "moved")
    assert not start_daemon(machine, folder=daemon.folder).admin.ListLeases().leases


@pytest.mark.parametrize("left", [None, b"", b"another file" * 9999], ids=["gone", "cut", "other"])
def test_nothing_is_acknowledged_into_a_file_that_is_no_longer_the_daemons(daemon, api, left):
    api.lease(GIB)
    if left != b"":
        daemon.state_file.unlink()
    if left is not None:
        daemon.state_file.write_bytes(left)
    with refused("INTERNAL", "STORAGE_FAILED"):
        api.lease(GIB)
    assert "restart the daemon" in daemon.log()
    assert (daemon.state_file.read_bytes() if daemon.state_file.exists() else None) == left


def test_a_file_of_the_same_size_that_is_copied_over_it_is_left_alone(daemon, api):
    api.lease(GIB)
    before = daemon.state_file.stat()
    other = b"x" * before.st_size

    def copied_at_a_later_time():
        daemon.state_file.write_bytes(other)
        return daemon.state_file.stat().st_mtime_ns != before.st_mtime_ns

    wait_until(copied_at_a_later_time)
    with refused("INTERNAL", "STORAGE_FAILED"):
        api.lease(GIB)
    assert daemon.state_file.read_bytes() == other


def test_the_first_releases_state_opens_whole(daemon, api, machine, start_daemon, start_job):
    holder, paused = start_job(agent=False), start_job(GPUKEEPER_ALLOW="suspend")
    names, uuids = [api.full_name(holder), api.full_name(paused)], [x.uuid for x in machine.gpus()]
    api.suspend(paused)
    daemon.kill()
    here = dict(zip(("4242-91733", "4300-91800"), (x.split("/")[1] for x in names), strict=True))
    here |= {"GPU-A": uuids[0], "GPU-B": uuids[1]}
    here["BOOT"] = Path("/proc/sys/kernel/random/boot_id").read_text()
    script = (ROOT / "released/state-1.sql").read_text()
    for stored, now in here.items():
        script = script.replace(f"'{stored}'", f"'{now}'")
    daemon.state_file.unlink()
    with contextlib.closing(sqlite3.connect(daemon.state_file)) as database:
        database.executescript(script)

    api = start_daemon(machine, folder=daemon.folder).admin
    claimed, failed = api.ListLeases().leases
    assert (claimed.name, claimed.size_bytes, claimed.ttl.seconds) == ("leases/train-0", GIB, 60)
    assert (enum_name(claimed, "state"), claimed.device) == ("CLAIMED", f"devices/{uuids[0]}")
    assert claimed.holder.process == names[0]
    assert [(enum_name(s, "kind"), s.freed_bytes) for s in claimed.room_steps] == [("SUSPEND", 512)]
    assert (enum_name(failed, "state"), failed.error.reason) == ("FAILED", "OUT_OF_MEMORY")
    health = api.GetDevice(name="devices/1").health
    assert (health.cordon.reason, [(f.reason, f.count) for f in health.faults]) == (
        "fan",
        [("XID_79", 2)],
    )
    assert api.job_state(paused) == "SUSPENDED"
    api.DeleteLease(name=claimed.name)
    wait_until(lambda: api.job_state(paused) == "RUNNING")
