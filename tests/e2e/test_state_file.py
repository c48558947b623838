import contextlib
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest

from support import GIB, wait_until
from support.api import ApiError, enum_name, outcome, refused
from support.damage import DAMAGES, check_refused, fill_checksums
from support.pod import wrapped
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


def await_recovery(daemon):
    wait_until(lambda: daemon.http("/readyz")[0] == 200)
    assert not daemon.admin.GetNode().HasField("storage_error")
    assert daemon.metric("storage_up") == [1]


def check_trouble_shows(daemon, cli, saying):
    wait_until(lambda: daemon.http("/readyz")[0] == 503)
    assert saying in daemon.admin.GetNode().storage_error.message
    assert (daemon.metric("storage_up"), daemon.http("/healthz")[0]) == ([0], 200)
    assert saying in cli("node")
    assert cli.run("fit 1GiB").returncode != 0
    for dry_run in (False, True):
        with refused("INTERNAL", "STORAGE_FAILED", saying=saying):
            daemon.admin.lease(GIB, validate_only=dry_run)


def copy_back(file):
    file.with_name("copy").write_bytes(file.read_bytes())
    file.with_name("copy").rename(file)


@pytest.mark.parametrize(
    "mishap",
    [lambda f: os.utime(f, (1, 1)), Path.unlink, copy_back],
    ids=["touched", "removed", "copied"],
)
def test_it_goes_on_by_itself_where_nothing_is_lost(daemon, api, machine, start_daemon, mishap):
    api.CordonDevice(name="devices/1", reason="fan")
    before = api.lease(GIB)
    mishap(daemon.state_file)
    after = api.lease(GIB)
    daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert [lease.name for lease in api.ListLeases().leases] == [before.name, after.name]
    assert api.GetDevice(name="devices/1").health.cordon.reason == "fan"


@pytest.mark.parametrize("left", ["nothing", "another file", "an older backup"])
def test_a_file_that_is_no_longer_ours_is_left_alone_until_it_is_moved(daemon, api, cli, left):
    backup = daemon.state_file.read_bytes()
    api.lease(GIB)
    content = {"nothing": b"", "another file": b"another file" * 9999}.get(left, backup)
    daemon.state_file.unlink()
    daemon.state_file.write_bytes(content)
    with refused("INTERNAL", "STORAGE_FAILED"):
        api.lease(GIB)
    check_trouble_shows(daemon, cli, "Move it away")
    assert daemon.state_file.read_bytes() == content
    daemon.state_file.rename(daemon.folder / "moved")
    await_recovery(daemon)
    api.lease(GIB)
    assert len(api.ListLeases().leases) == 2


def test_a_full_disk_shows_and_passes(daemon, api, cli):
    with daemon.full_disk():
        assert isinstance(outcome(api.lease, size=GIB), ApiError)
        check_trouble_shows(daemon, cli, "Check the disk")
    await_recovery(daemon)
    assert api.lease_state(api.lease(GIB)) == "HELD"


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_crash_undoes_an_expiry_only_until_its_memory_is_granted_again(
    daemon, api, machine, start_daemon, is_saved
):
    size = api.available()
    survivor = api.lease(size, ttl=5)
    with daemon.full_disk():
        wait_until(lambda: not api.ListLeases().leases)
        with refused("INTERNAL", "STORAGE_FAILED"):
            api.lease(size)
        if not is_saved:
            daemon.kill()
    if is_saved:
        wait_until(lambda: not api.GetNode().HasField("storage_error"))
        survivor = api.lease(size)
        daemon.kill()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert [lease.name for lease in api.ListLeases().leases] == [survivor.name]


def with_stalled_maps(machine, pid, folder):
    """The machine, for a daemon that blocks when it opens that process's memory map."""
    os.mkfifo(folder / "maps")
    prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount --bind {folder}/maps /proc/{pid}/maps && exec "$@"',
        "sh",
    ]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("a mount namespace that can read other processes needs root")
    return wrapped(machine, prefix)


@pytest.mark.parametrize("stuck", [None, "another process", "the job"])
def test_after_an_older_backup_a_job_is_restored_by_its_real_size(
    daemon, api, machine, start_daemon, start_job, stuck
):
    job = start_job(GPUKEEPER_ALLOW="suspend")
    api.suspend(job)
    backup = daemon.state_file.read_bytes()
    api.ResumeProcess(name=job.name)
    job(f"data = filled({4 * GIB})")
    api.suspend(job)
    pid = {"another process": 1, "the job": job.pid}.get(stuck)
    daemon.kill()
    daemon.state_file.write_bytes(backup)
    with machine.workload("--live=6GiB", "--device=2"):
        slow = with_stalled_maps(machine, pid, daemon.folder) if pid else machine
        restarted = start_daemon(slow, folder=daemon.folder).once_ready()
        refusal = outcome(restarted.admin.ResumeProcess, name=job.name)
        assert refusal.reason == ("BUSY" if stuck == "the job" else "OUT_OF_MEMORY")
        restarted.kill()
    start_daemon(machine, folder=daemon.folder).once_ready().admin.ResumeProcess(name=job.name)
    assert job("holds(data)")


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


@pytest.mark.parametrize("sample", sorted(ROOT.glob("released/state-*.sql")), ids=lambda f: f.name)
def test_each_releases_state_opens_whole(daemon, api, machine, start_daemon, start_job, sample):
    holder, paused = start_job(agent=False), start_job(GPUKEEPER_ALLOW="suspend")
    names, uuids = [api.full_name(holder), api.full_name(paused)], [x.uuid for x in machine.gpus()]
    api.suspend(paused)
    daemon.kill()
    here = dict(zip(("4242-91733", "4300-91800"), (x.split("/")[1] for x in names), strict=True))
    here |= {"GPU-A": uuids[0], "GPU-B": uuids[1]}
    here["BOOT"] = Path("/proc/sys/kernel/random/boot_id").read_text()
    script = sample.read_text()
    for stored, now in here.items():
        script = script.replace(f"'{stored}'", f"'{now}'")
    daemon.state_file.unlink()
    with contextlib.closing(sqlite3.connect(daemon.state_file)) as database:
        database.executescript(script)
        fill_checksums(database)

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
