"""A real slurmctld and slurmd, in namespaces of their own, with a user who is not root."""

import contextlib
import os
import pwd
import shutil
import subprocess
import textwrap

import pytest

from support import wait_until
from support.daemon import children_of
from support.tools import ROOT

USER = pwd.getpwnam("daemon")


class Slurm(contextlib.ExitStack):
    """Two nodes over the same four GPUs of ten shards each. Jobs go to the first by default."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self):
        found = subprocess.run([ROOT / "tools/slurm"], capture_output=True, text=True, timeout=600)
        if found.returncode != 0 or os.geteuid() != 0:
            pytest.skip(f"Slurm needs root, and Debian's packages. {found.stderr}")
        folder = self.folder
        root = shutil.copytree(found.stdout.strip(), folder / "slurm", symlinks=True)
        libraries = root / "usr/lib/x86_64-linux-gnu"
        self.scontrol = root / "usr/bin/scontrol"
        self.variables = {
            "PATH": f"{root}/usr/bin:{root}/usr/sbin:{root}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": f"{libraries}:{libraries}/slurm-wlm",
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        self.task_prolog = folder / "task-prolog"
        self.task_prolog.touch(0o755)
        self._configure(libraries / "slurm-wlm")
        # Its end takes every process with it. Slurm looks names up only with a second address.
        script = (
            "ip link set lo up && ip address add 127.0.0.2/8 dev lo && "
            "{ slurmctld -D & for node in n1 n2; do "
            f"slurmd -D -N $node -d {root}/usr/sbin/slurmstepd & done; wait; }}"
        )
        unshare = [
            "unshare",
            "--net",
            "--pid",
            "--mount-proc",
            "--kill-child",
            "bash",
            "-c",
            script,
        ]
        with (folder / "log").open("w") as log:
            outer = subprocess.Popen(unshare, env=self.variables, stdout=log, stderr=log)
        self.callback(outer.wait)
        self.callback(outer.kill)
        (self._init,) = wait_until(lambda: children_of(outer.pid))
        wait_until(lambda: "slurmd version" in (folder / "log").read_text(), 60)
        states = ["sinfo", "--noheader", "--format=%T %D"]
        wait_until(lambda: self.run(*states, succeeds=None) == "idle 2\n", 60)

    def _configure(self, plugins):
        folder = self.folder
        for name in ("state", "n1", "n2", "work"):
            (folder / name).mkdir()
        (folder / "work").chmod(0o777)
        for number in range(4):
            (folder / f"nvidia{number}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(
            f"Name=gpu File={folder}/nvidia[0-3]\nName=shard Count=40\n"
        )
        settings = f"""
            ClusterName=test
            SlurmctldHost=localhost
            AuthType=auth/none
            CredType=cred/none
            PluginDir={plugins}
            PlugStackConfig=/dev/null
            MailProg=/bin/true
            ProctrackType=proctrack/linuxproc
            PrologFlags=Contain
            SelectType=select/cons_tres
            SelectTypeParameters=CR_Core
            GresTypes=gpu,shard
            SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/%n
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/%n.pid
            TaskProlog={self.task_prolog}
            NodeName=DEFAULT CPUs=32 Gres=gpu:4,shard:40
            NodeName=n1 NodeAddr=127.0.0.1 NodeHostname=localhost Port=7001
            NodeName=n2 NodeAddr=127.0.0.1 NodeHostname=localhost Port=7002
            PartitionName=second Nodes=n2 State=UP
            PartitionName=all Nodes=n1 Default=YES State=UP
        """
        (folder / "slurm.conf").write_text(textwrap.dedent(settings))

    def command(self, *words):
        enter = ["nsenter", f"--target={self._init}", "--net", "--pid", "--mount"]
        as_user = [f"--setuid={USER.pw_uid}", f"--setgid={USER.pw_gid}", f"--wd={self.folder}/work"]
        return [
            *enter,
            *as_user,
            "env",
            "-i",
            *(f"{k}={v}" for k, v in self.variables.items()),
            *words,
        ]

    def run(self, *words, succeeds=True):
        """What it prints, on both outputs."""
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        done = subprocess.run(self.command(*words), text=True, timeout=100, **pipes)
        assert succeeds is None or (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def submit(self, script, *options):
        return int(self.run("sbatch", "--parsable", *options, f"--wrap={script}"))

    def output(self, job):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / f"work/slurm-{job}.out").read_text()
        return ""

    def await_output(self, job, text, count=1):
        try:
            wait_until(lambda: self.output(job).count(text) >= count, 60)
        except AssertionError:
            pytest.fail(f"job {job} has not printed {text!r}, but {self.output(job)!r}")
        return self.output(job)

    def cancel_all(self):
        self.run("scancel", f"--user={USER.pw_name}")
        wait_until(lambda: not self.run("squeue", "--noheader"), 60)
