"""Other Unix users, for tests that run as root."""

import contextlib
import grp
import os
import pwd
import socket
import statistics
import subprocess
import sys

import pytest

from support.api import Api
from support.job import JOBS, START, Job


class User:
    """One of the machine's accounts. It may read any file, since the checkout may be root's."""

    def __init__(self, account, machine, daemon, stack):
        self.name, self.uid = account.pw_name, account.pw_uid
        self.group = grp.getgrgid(account.pw_gid).gr_name
        self.package, self._machine = machine.package, machine
        self._daemon, self._stack, self._api = daemon, stack, None
        self.prefix = ["setpriv", f"--reuid={self.uid}", f"--regid={account.pw_gid}"]
        self.prefix += ["--clear-groups", "--inh-caps=+dac_read_search"]
        self.prefix += ["--ambient-caps=+dac_read_search"]

    def command(self, *words):
        return [*self.prefix, *self._machine.command(*words)]

    def start(self, command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.kill)
        return process

    @property
    def api(self):
        """Its calls arrive on user.sock as this user's."""
        if not self._api:
            path = str(self._daemon.folder / f"as-{self.uid}")
            with socket.create_server(path, family=socket.AF_UNIX) as listener:
                file = listener.fileno()
                relay = [sys.executable, JOBS / "relay.py", str(file), self._daemon.user_socket]
                self.start([*self.prefix, *relay], pass_fds=[file])
            retry_soon = [(f"grpc.{end}_reconnect_backoff_ms", 100) for end in ("initial", "max")]
            self._api = Api(self.package, f"unix://{path}", retry_soon)
            self._stack.callback(self._api.channel.close)
        return self._api

    def job(self, code=START, **variables):
        job = self._stack.enter_context(Job(self, self._daemon.agent_socket, **variables))
        job(code)
        return job

    def start_cli(self, line, *words, **options):
        """The CLI, which must find its socket by itself."""
        environment = os.environ | {"GPUKEEPER_RUNTIME_DIR": str(self._daemon.folder)}
        environment.pop("GPUKEEPER_SERVER", None)
        command = self.command(self.package.cli, *line.split(), *words)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return self.start(command, env=environment, text=True, cwd="/", **pipes | options)

    def cli(self, line, code=0):
        """What it prints, on both outputs."""
        process = self.start_cli(line, stderr=subprocess.STDOUT)
        text = process.communicate(timeout=60)[0]
        assert process.returncode == code, text
        return text


def accounts(count, in_one_group):
    found = [account for account in pwd.getpwall() if account.pw_uid != 0]
    if in_one_group:
        commonest = statistics.mode(account.pw_gid for account in found)
        found = [account for account in found if account.pw_gid == commonest]
    if os.geteuid() != 0 or len(found) < count:
        pytest.skip(f"acting as other users needs root, and {count} accounts")
    return found[:count]


@contextlib.contextmanager
def users_of(machine, daemon, count, in_one_group=False):
    """Each one's jobs must end unharmed."""
    for path in (machine.folder, *machine.folder.rglob("*")) if machine.simulated else ():
        path.chmod(0o777)
    with contextlib.ExitStack() as stack:
        yield [User(account, machine, daemon, stack) for account in accounts(count, in_one_group)]
