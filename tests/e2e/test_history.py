"""Events and usage that outlast the daemon."""

import contextlib
import csv
import io
import sqlite3
import time

import pytest

from support import GIB, wait_until
from support.api import outcome
from support.job import START

GIB_HOUR = 1024 * 3600


def history_file(daemon):
    return daemon.folder / "state/history.db"


def reasons(api, **fields):
    return [event.change.reason for event in api.events("CHANGE", **fields)]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_events_outlast_a_restart_and_a_cursor_repeats_none(
    daemon, api, start_daemon, machine, end
):
    api.CordonDevice(name="devices/0", reason="first")
    cursor = api.ListEvents().cursor
    api.CordonDevice(name="devices/1", reason="second")
    before = api.events("CHANGE")
    if end == "kill":
        api.GetUsage()  # It waits for the history's writes.
    getattr(daemon, end)()
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    assert api.events("CHANGE") == before
    api.UncordonDevice(name="devices/1", reason="third")
    assert reasons(api, cursor=cursor) == reasons(api, device="devices/1") == ["second", "third"]
    numbers = [event.sequence for event in api.events()]
    assert numbers == sorted(set(numbers))


def test_usage_is_what_was_leased_and_used_over_time(daemon, api, start_job, start_daemon, machine):
    began = time.monotonic()
    lease = api.lease(8 * GIB)
    job = start_job(f"{START}; filled(2 * GIB)", GPUKEEPER_LEASE=lease.token)

    def totals():
        usages = api.GetUsage().usages
        return usages[0] if usages else None

    wait_until(lambda: totals() and totals().used_gib_hours * 3600 > 5)
    first = totals()
    wait_until(lambda: totals().leased_gib_hours > first.leased_gib_hours)
    last = totals()
    leased = last.leased_gib_hours - first.leased_gib_hours
    share = machine.process_bytes()[job.pid] / (8 * GIB)
    assert last.used_gib_hours - first.used_gib_hours == pytest.approx(leased * share, rel=0.01)
    assert last.used_gib_hours + last.idle_gib_hours == pytest.approx(
        last.leased_gib_hours, rel=0.01
    )
    assert last.leased_gib_hours * 3600 <= 8 * (time.monotonic() - began + 1)
    assert last.key == lease.owner
    assert [usage.key for usage in api.GetUsage(group_by="DEVICE").usages] == [lease.device]
    daemon.stop()
    api = start_daemon(machine, folder=daemon.folder).admin
    assert totals().leased_gib_hours >= last.leased_gib_hours


@contextlib.contextmanager
def editing(daemon):
    daemon.stop()
    with contextlib.closing(sqlite3.connect(history_file(daemon))) as database, database:
        yield database


def test_the_report_groups_filters_and_keeps_names_as_text(daemon, start_daemon, machine, cli):
    now, gpu = int(time.time()) // 3600, machine.gpus()[1].uuid
    with editing(daemon) as database:
        for age, owner, pod, *amounts in [
            (1, "ann", "", 80, 20, 60),
            (100, "ann", "u1", 40, 40, 0),
            (2, '=cmd|"x",y', "u2", 0, 30, 0),
            (24 * 8, "old", "", 999, 999, 0),
        ]:
            row = [now - age, owner, pod, gpu, *(amount * GIB_HOUR for amount in amounts)]
            database.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        database.execute("INSERT INTO pods VALUES ('u1', 'lab/train')")
    start_daemon(machine, folder=daemon.folder).once_ready()

    def rows(options):
        table = list(csv.reader(io.StringIO(cli(f"usage --csv {options}"))))[1:]
        return [(key, *map(float, amounts)) for key, *amounts in table]

    assert rows("--since 7d") == [("ann", 120, 60, 60), ('\'=cmd|"x",y', 0, 30, 0)]
    assert rows("--since 1d --by GPU") == [("1", 80, 50, 60)]
    assert [row[0] for row in rows("--by pod")] == ["", "lab/train", "u2"]
    assert cli("usage").splitlines()[2].split() == [
        "ann",
        "120.0",
        "60.0",
        "60.0",
        "#" * 15 + "." * 15,
    ]
    assert cli.json("usage --since 9d")["usages"][0]["key"] == "old"


def test_the_store_is_bounded(daemon, start_daemon, machine):
    now = int(time.time()) // 3600
    with editing(daemon) as database:
        rows = [(now - 401 * 24, "too old")]
        rows += [(now - 1 - number // 1000, f"u{number % 1000}") for number in range(505_000)]
        database.executemany("INSERT INTO usage VALUES (?, ?, '', '', 1, 1, 0)", rows)
        events = [(number,) for number in range(100, 2100)]
        database.executemany("INSERT INTO events VALUES (4, ?, 'old', '', '', x'')", events)
    daemon = start_daemon(machine, folder=daemon.folder).once_ready()
    lease = daemon.admin.lease(GIB)
    wait_until(lambda: lease.owner in [usage.key for usage in daemon.admin.GetUsage().usages], 60)
    with editing(daemon) as database:
        assert 499_000 <= database.execute("SELECT count(*) FROM usage").fetchone()[0] <= 500_000
        assert database.execute("SELECT count(*) FROM events WHERE kind = 4").fetchone() == (1024,)


def test_a_damaged_history_is_kept_aside_and_stops_nothing(daemon, start_daemon, machine):
    daemon.stop()
    history_file(daemon).with_name("history.db-wal").unlink()
    history_file(daemon).write_text("not a database, " * 100)
    daemon = start_daemon(machine, folder=daemon.folder).once_ready()
    daemon.admin.lease(GIB)
    wait_until(lambda: daemon.admin.GetUsage().usages)
    assert history_file(daemon).with_name("history.db.damaged").read_text().startswith("not a")


def test_what_a_full_disk_kept_back_is_written_later(daemon, api, start_daemon, machine):
    with daemon.full_disk():
        api.ProbeDevice(name="devices/0", reason="meanwhile")
        wait_until(lambda: getattr(outcome(api.GetUsage), "reason", "") == "STORAGE_FAILED")
    daemon.stop()
    assert reasons(start_daemon(machine, folder=daemon.folder).admin) == ["meanwhile"]
