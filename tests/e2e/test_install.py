"""The package's install script, in a folder of its own and with a stand-in for systemctl."""

import os
import subprocess

import pytest

from support import GIB
from support.daemon import private_flags
from support.isolation import in_own_pid_namespace
from support.job import START
from support.machine import output_of

pytestmark = pytest.mark.unsanitized


class Root:
    def __init__(self, machine, folder):
        self.path, self._machine, self._log = folder / "a root", machine, folder / "calls"
        self.target = self.path / "opt/gpukeeper"
        systemctl = folder / "systemctl"
        systemctl.write_text(f'#!/bin/sh\necho "$*" >>{self._log}\n')
        systemctl.chmod(0o755)
        self._environment = os.environ | {"DESTDIR": self.path, "PATH": f"{folder}:/usr/bin:/bin"}

    def run(self, package, *words):
        """The exit code, and the calls to systemctl."""
        self._log.write_text("")
        command = self._machine.command(package / "install", *words)
        done = subprocess.run(command, env=self._environment, umask=0o077, timeout=100)
        return done.returncode, self._log.read_text().replace(" gpukeeperd", "").split()

    def files(self):
        paths = (path for path in self.path.rglob("*") if not path.is_dir())
        return {
            str(path.relative_to(self.path)) for path in paths if self.target not in path.parents
        }


@pytest.fixture
def root(machine, new_folder):
    return Root(machine, new_folder())


def test_it_installs_and_upgrades_without_writing_into_the_agent(root, package):
    assert root.run(package.root) == (0, ["daemon-reload", "enable", "restart"])
    assert root.files() == {"etc/systemd/system/gpukeeperd.service", "usr/local/bin/gpukeeper"}
    assert "gpukeeper" in output_of([root.target / "bin/gpukeeper", "--version"])
    agent = root.target / "lib/libgpukeeper_agent.so"
    assert all(path.stat().st_mode & 0o027 == 0o005 for path in (agent, *agent.parents[:3]))

    with agent.open("rb") as mapped:
        assert root.run(package.root, "--agent-for-logins")[0] == 0
        assert os.fstat(mapped.fileno()).st_ino != agent.stat().st_ino
    login = [
        "sh",
        "-c",
        '. "$0"; printenv CUDA_INJECTION64_PATH',
        root.path / "etc/profile.d/gpukeeper.sh",
    ]
    assert output_of(login, env={}) == "/opt/gpukeeper/lib/libgpukeeper_agent.so\n"
    assert output_of(login, env={"CUDA_INJECTION64_PATH": "profiler"}) == "profiler\n"
    assert root.run(package.root, "--uninstal") == (2, [])


@in_own_pid_namespace
def test_uninstalling_resumes_every_job_first(root, package, daemon, start_job):
    root.run(package.root, "--agent-for-logins")
    (root.path / "etc/default").mkdir()
    flags = " \\\r\n  ".join(private_flags(daemon.folder))
    (root.path / "etc/default/gpukeeperd").write_text(f'# Ours\r\nGPUKEEPERD_FLAGS="{flags}"\r\n')
    job = start_job(f"{START}; data = filled({6 * GIB})", GPUKEEPER_ALLOW="suspend")
    daemon.admin.suspend(job)
    neighbour = start_job(f"{START}; filled({6 * GIB})", agent=False)
    daemon.stop()
    assert root.run(root.target, "--uninstall") == (1, ["stop", "start"])
    assert len(root.files()) == 4

    neighbour.finish()
    assert root.run(root.target, "--uninstall") == (0, ["stop", "disable", "daemon-reload"])
    assert job("holds(data)")
    assert (root.files(), root.target.exists()) == ({"etc/default/gpukeeperd"}, False)
