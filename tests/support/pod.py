"""A job and a daemon as confined as in their pods, without a container runtime."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.daemon import children_of
from support.job import job_environment
from support.machine import output_of

# A test of the chart holds it to these.
CHART_CAPABILITIES = ["SYS_PTRACE", "DAC_OVERRIDE"]
NOBODY = 65534


def has_just_the_charts_capabilities(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    dac_override, sys_ptrace = 1 << 1, 1 << 19
    return int(re.search(r"CapEff:\s+(\w+)", status)[1], 16) == dac_override | sys_ptrace


def wrapped(machine, prefix):
    """The machine, with each of its commands run through another."""
    return SimpleNamespace(
        package=machine.package,
        daemon_flags=machine.daemon_flags,
        command=lambda *words: [*prefix, *machine.command(*words)],
    )


def seeing(machine, stand_ins):
    """The machine, for programs that are to find other files at some paths."""
    mounts = [f"mount --bind {source} {path}" for path, source in stand_ins.items()]
    script = " && ".join([*mounts, 'exec "$@"'])
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    return wrapped(machine, prefix)


def put_in_pod(daemon, pid, pod_uid):
    """Shows a process as that pod's to a daemon, which needs its own mount namespace."""
    cgroup = daemon.folder / f"cgroup-{pid}"
    cgroup.write_text(f"0::/kubepods/besteffort/pod{pod_uid}/{'5d' * 32}\n")
    enter = ["nsenter", f"--target={daemon.process.pid}", "-U", "-m", "--preserve-credentials"]
    output_of([*enter, "mount", "--bind", cgroup, f"/proc/{pid}/cgroup"])


def with_the_charts_capabilities(machine):
    """The machine, for a daemon that is to have no others."""
    kept = ",".join(["-all", *(f"+{name.lower()}" for name in CHART_CAPABILITIES)])
    confine = ["setpriv", f"--bounding-set={kept}", "--inh-caps=-all", "--no-new-privs"]
    return wrapped(machine, confine)


@contextlib.contextmanager
def workload_as_in_a_pod(machine, daemon, stage, **variables):
    """A sample job with 1 GiB cached, in its own namespaces, and another user's if we are root.

    The agent's folder is mounted read-only, and api.sock is out of sight. It must end unharmed.
    """
    as_root = os.geteuid() == 0
    unshare = ["unshare", "--pid", "--mount", "--kill-child", "--mount-proc"]
    unshare += [] if as_root else ["--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no pid and mount namespaces")
    mounts = {"package": machine.package.root, "agent": daemon.agent_socket.parent}
    command = ["/mnt/package/bin/gpukeeper-sim", "workload", "--live=1MiB", "--cached=1GiB"]
    if machine.simulated:
        mounts["node"] = machine.folder
        machine.folder.chmod(0o777)
        (machine.folder / "node.state").chmod(0o666)
        command = [command[0], "run", "/mnt/node", "--", *command]
    stage.chmod(0o755)
    script = ""
    for name, source in mounts.items():
        (stage / name).mkdir()
        mode = "rw" if name == "node" else "ro"
        script += f"mount --bind -o {mode} '{source}' {stage}/{name} && "
    script += f'mount --rbind {stage} /mnt && mount -t tmpfs none /tmp && cd / && exec "$@"'
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    environment = job_environment(
        machine.package,
        "/mnt/agent/agent.sock",
        CUDA_INJECTION64_PATH="/mnt/package/lib/libgpukeeper_agent.so",
        ASAN_OPTIONS="detect_leaks=0:handle_sigill=1",
        **variables,
    )
    whole = [*unshare, "sh", "-c", script, "sh", *(become if as_root else []), *command]
    with subprocess.Popen(whole, env=environment, stdout=subprocess.PIPE) as outer:
        try:
            assert outer.stdout.readline().startswith(b"Workload 1 is ready")
            (pid,) = children_of(outer.pid)
            yield SimpleNamespace(pid=pid, user_id=NOBODY if as_root else os.getuid())
            os.kill(pid, signal.SIGTERM)
            assert outer.wait(20) == 0
        finally:
            outer.kill()
