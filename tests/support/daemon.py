import contextlib
import ctypes
import functools
import json
import os
import re
import resource
import signal
import subprocess
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

from support import wait_until
from support.api import Api, outcome, verdict


def stat_fields(pid):
    """The fields after the name in /proc/PID/stat: state, parent and so on. Empty if gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def children_of(parent):
    """Their pids, zombies included."""
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return {pid for pid in pids if stat_fields(pid)[1:2] == [str(parent)]}


def process_state(pid):
    return next(iter(stat_fields(pid)), None)


def is_running(pid):
    return process_state(pid) not in (None, "Z")


def freeze(api, context):
    """Stops a hosted context's worker, and returns its pid."""
    pid = api.GetContext(name=context).pid
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: process_state(pid) == "T")
    return pid


def private_flags(folder):
    """Keep a daemon to free loopback ports and one folder. No job is idle unless a test asks."""
    ports = ["--listen=127.0.0.1:0", "--http_listen=127.0.0.1:0"]
    return [
        *ports,
        f"--runtime_dir={folder}",
        f"--state_dir={folder}/state",
        "--idle_after=1h",
        "--time_slice=1h",
    ]


def resume_all(machine, folder):
    """Runs `gpukeeperd --resume_all`. Returns whether it says that all is well, and its log.

    That it cannot read other users' processes is put aside, as long as its exit code tells of it.
    """
    flags = [*private_flags(folder), *machine.daemon_flags, "--resume_all"]
    command = machine.command(machine.package.daemon, *flags)
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if "processes cannot be read" not in done.stderr:
        return done.returncode == 0, done.stderr
    assert done.returncode == 1
    return "Cannot resume" not in done.stderr, done.stderr


class Daemon:
    """A gpukeeperd on a free loopback port. On leaving, it must stop cleanly."""

    def __init__(self, machine, folder, flags):
        self.folder = folder
        self.socket = folder / "api.sock"
        self.user_socket = folder / "user.sock"
        self.state_file = folder / "state/state.db"
        self.agent_socket = folder / "agent/agent.sock"
        self._log = folder / "log"
        self._killed = False
        flags = [*machine.daemon_flags, *flags]
        command = machine.command(machine.package.daemon, *private_flags(folder), *flags)
        with self._log.open("w") as log, (folder / "audit").open("w") as audit:
            self.process = subprocess.Popen(command, stdout=audit, stderr=log)
        try:
            wait_until(lambda: "for admins" in self.log() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        except AssertionError:
            self.process.kill()
            raise
        self.admin = Api(machine.package, f"unix://{self.socket}")
        tcp = re.search(r"for viewers on (\S+)", self.log())
        self.address = tcp and tcp[1]
        tls = re.search(r"for mutual TLS on (\S+)", self.log())
        self.tls_address = tls and tls[1]
        pages = re.search(r"and probes on (\S+)", self.log())
        self.http_address = pages and pages[1]
        self.viewer = tcp and Api(machine.package, self.address)

    def once_ready(self):
        """Returns it once it has read every GPU. A fault or a lease would otherwise race that."""

        def states():
            devices = getattr(outcome(self.admin.ListDevices), "devices", ())
            return {verdict(device)[0] for device in devices}

        wait_until(lambda: (found := states()) and "UNKNOWN" not in found)
        return self

    def log(self):
        return self._log.read_text()

    def audit(self):
        return [json.loads(line) for line in (self.folder / "audit").read_text().splitlines()]

    def http(self, path, method="GET", tls=None):
        """The status and the text. `tls` is an SSLContext."""
        kind = functools.partial(HTTPSConnection, context=tls) if tls else HTTPConnection
        with contextlib.closing(kind(self.http_address, timeout=20)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, tls=None, **labels):
        """The values of the series that have these labels."""
        status, text = self.http("/metrics", tls=tls)
        assert status == 200
        series = re.findall(rf"^gpukeeper_{name}(?:\{{(.*)\}})? (\S+)$", text, re.M)
        wanted = {f'{key}="{value}"' for key, value in labels.items()}
        return [float(value) for found, value in series if wanted <= set(found.split(","))]

    def usage(self, field):
        """A number from its /proc/PID/status, such as Threads, or VmRSS in KiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1])

    def descriptor_count(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    @contextlib.contextmanager
    def foreign_state_file(self):
        """It can save nothing. Unlike full_disk, this lets it make a lease's memory file."""
        own = self.state_file.rename(self.state_file.with_name("own.db"))
        self.state_file.write_text("another's")
        try:
            yield
        finally:
            own.replace(self.state_file)

    @contextlib.contextmanager
    def full_disk(self):
        """It can write to no file."""
        usual = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        try:
            yield
        finally:
            if self.process.returncode is None:
                resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, usual)

    @contextlib.contextmanager
    def stuck_loop(self):
        """Stops its main thread alone, as a debugger can, at a moment when that holds no lock."""
        libc, pid = ctypes.CDLL(None, use_errno=True), self.process.pid
        seize, interrupt, detach = 0x4206, 0x4207, 17
        epoll_waits = {"232", "281", "441"}

        def stopped_while_idle():
            for request in (seize, interrupt):
                assert libc.ptrace(request, pid, None, None) == 0, os.strerror(ctypes.get_errno())
            os.waitpid(pid, 0)
            if Path(f"/proc/{pid}/syscall").read_text().split()[0] in epoll_waits:
                return True
            libc.ptrace(detach, pid, None, None)
            return False

        wait_until(stopped_while_idle)
        try:
            yield
        finally:
            libc.ptrace(detach, pid, None, None)

    def open_files(self):
        """What it and its children have open or mapped."""
        paths = set()
        for pid in {self.process.pid, *self.workers()}:
            for entry in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    paths.add(os.readlink(entry))
            paths.update(re.findall(r" (/\S+)$", Path(f"/proc/{pid}/maps").read_text(), re.M))
        return paths

    def workers(self):
        return children_of(self.process.pid)

    def kill(self):
        self._killed = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for api in filter(None, (self.admin, self.viewer)):
            api.channel.close()
        assert self.stop() == 0 or self._killed, self.log()
        assert not re.search("Sanitizer|runtime error", self.log()), self.log()
