import re
import subprocess
from pathlib import Path

from support import wait_until
from support.api import Api


def stat_fields(pid):
    """The fields after the name in /proc/PID/stat: state, parent and so on. Empty if gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def process_state(pid):
    return next(iter(stat_fields(pid)), None)


def is_running(pid):
    return process_state(pid) not in (None, "Z")


class Daemon:
    """A gpukeeperd on a free loopback port. On leaving, it must stop cleanly."""

    def __init__(self, machine, folder, flags):
        self.folder = folder
        self.socket = folder / "api.sock"
        self.agent_socket = folder / "agent/agent.sock"
        self._log = folder / "log"
        self._killed = False
        flags = [*machine.daemon_flags, *flags]
        command = machine.command(
            machine.package.daemon, "--listen=127.0.0.1:0", f"--runtime_dir={folder}", *flags
        )
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)
        try:
            wait_until(lambda: "for admins" in self.log() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        except AssertionError:
            self.process.kill()
            raise
        self.admin = Api(machine.package, f"unix://{self.socket}")
        tcp = re.search(r"for viewers on (\S+)", self.log())
        self.address = tcp and tcp[1]
        self.viewer = tcp and Api(machine.package, self.address)

    def log(self):
        return self._log.read_text()

    def workers(self):
        """The pids of its children, zombies included."""
        pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
        return {pid for pid in pids if stat_fields(pid)[1:2] == [str(self.process.pid)]}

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
