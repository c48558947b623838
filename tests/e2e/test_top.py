import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import pytest

from support import GIB, wait_until
from support.cli import Cli
from support.job import START
from support.users import users_of


class Terminal:
    def __init__(self, cli, line, rows=40, columns=100):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = cli.start(line, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def _read(self):
        with contextlib.suppress(OSError):
            if select.select([self._ours], [], [], 0)[0]:
                return os.read(self._ours, 1 << 20)
        return b""

    def await_text(self, text):
        shown = bytearray()
        wait_until(lambda: shown.extend(self._read()) or text.encode() in shown)

    def await_frame(self, condition):
        """The lines of the first whole frame that meets the condition."""
        shown = bytearray()

        def find():
            shown.extend(self._read())
            frames = re.split(r"\x1b\[\d*A", shown.decode(errors="replace"))[1:]
            plain = [re.sub(r"\x1b\[[0-9;?]* ?[a-zA-Z]|[\r\0]", "", frame) for frame in frames]
            whole = [frame.splitlines() for frame in plain if "q quits" in frame]
            return next(filter(condition, whole), None)

        return wait_until(find)

    def type(self, keys):
        os.write(self._ours, keys)

    def exit_code(self):
        wait_until(lambda: self._read() is None or self.process.poll() is not None)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


def test_it_follows_memory_processes_health_and_the_daemon(daemon, start_daemon, cli, machine, job):
    with contextlib.closing(Terminal(cli, "top --interval 100ms")) as top:
        top.await_text(f" {job.pid} ")
        job(f"filled({4 * GIB})")
        top.await_text("4.514 GiB of 10 GiB")
        top.await_text("▆▆")
        machine.fault(2, "lost")
        top.await_text("fallen off the bus")
        daemon.stop()
        top.await_text("Out of date")
        start_daemon(machine, folder=daemon.folder).admin.CordonDevice(name="devices/1")
        top.await_text("cordoned")
        top.type(b"q")
        assert top.exit_code() == 0


def test_twelve_jobs_four_gpus_and_the_queue_fit_80_by_24(
    simulate, start_daemon, package, tmp_path
):
    machine = simulate("--gpus=4", "--memory=40GiB")
    daemon = start_daemon(machine).once_ready()
    cli = Cli(package, str(daemon.socket), tmp_path)
    with users_of(machine, daemon, 12) as users:
        jobs = []
        for number, user in enumerate(users):
            lease = daemon.admin.lease(12 * GIB, gpu=number % 4)
            code = f"{START}; filled({number + 1} * 512 * MIB); cache(GIB)"
            gpu = lease.device.removeprefix("devices/")
            jobs.append(user.job(code, GPUKEEPER_LEASE=lease.token, CUDA_VISIBLE_DEVICES=gpu))
        users[1].api.lease(30 * GIB, lease_id="large", queue=True)

        def pids(frame):
            return [int(line.split()[1]) for line in frame if "python puppet.py" in line]

        with contextlib.closing(Terminal(cli, "top --interval 100ms", rows=24, columns=80)) as top:
            frame = top.await_frame(lambda frame: len(pids(frame)) == 12)
            print("\n".join(frame))
            assert re.search(r"0 █+▓+▒+░+ +9.0 +3.0 +24.0 +4.0 ", frame[2])
            row = rf" 0 +{jobs[0].pid} +{users[0].name} +2.0 +12.0 +\w+ +running +python"
            assert any(re.search(row, line) for line in frame[7:10])
            assert re.search(rf"1 +large +{users[1].name} +0 +30 GiB", frame[20])
            top.type(b"s")
            top.await_frame(lambda frame: pids(frame) == [job.pid for job in reversed(jobs)])
            top.type(b"u")
            first = min(users, key=lambda user: user.name)
            top.await_frame(lambda frame: pids(frame) == [jobs[users.index(first)].pid])
        assert pids(cli(f"top --user {users[5].name}").splitlines()) == [jobs[5].pid]


@pytest.mark.parametrize("key", [b"q", b"\x03"])
def test_a_small_terminal_scrolls(cli, key):
    with contextlib.closing(Terminal(cli, "top", rows=6, columns=30)) as top:
        top.await_text("the arrows scroll")
        top.type(b"j" * 20)
        top.await_text("No process uses a GPU")
        top.type(key)
        assert top.exit_code() in (0, -signal.SIGINT)


def test_without_a_terminal_it_prints_one_plain_frame(daemon, cli):
    frame = cli("top")
    assert frame.count("0 B of 10 GiB") == 3
    assert "\x1b" not in frame
    assert "watch --json" in cli.fails("top --json", 2)
    daemon.stop()
    assert "Cannot connect" in cli.fails("top", 3)
