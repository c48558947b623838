"""The agent harms no workload, and no workload harms the daemon."""

import contextlib
import os
import random
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support import GIB, MIB, wait_until
from support.api import ApiError, enum_name, outcome, refused
from support.daemon import process_state
from support.job import START, Job, job_environment, python_command
from support.machine import output_of

PROGRAM = f"""
import os, sys
{START}
live = filled(4096)
if (child := os.fork()) == 0:
    sys.exit(4)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), holds(live), flush=True)
os.execv(sys.executable, [sys.executable, "-c", "{START}; print(holds(filled(4096))); exit(3)"])
"""


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=2", "--memory=10GiB")


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: process_state(pid) == "T")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def has_agent(api, pid):
    process = outcome(api.GetProcess, name=f"processes/{pid}")
    return not isinstance(process, ApiError) and process.HasField("agent")


def sockets_of(pid):
    numbers = []
    for file in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # Closed since it was listed.
            if os.readlink(file).startswith("socket:"):
                numbers.append(int(file.name))
    return numbers


@pytest.mark.parametrize("state", ["serving", "absent", "stalled", "killed", "unreachable"])
def test_output_and_exit_code_do_not_depend_on_the_daemon(daemon, machine, package, state):
    path = {"absent": daemon.folder / "none.sock", "unreachable": "/x" * 100}.get(
        state, daemon.agent_socket
    )
    if state == "killed":
        daemon.kill()
    with stopped(daemon.process.pid) if state == "stalled" else contextlib.nullcontext():
        done = subprocess.run(
            machine.command(*python_command(package, "-Wignore", "-c", PROGRAM)),
            env=job_environment(package, path),
            capture_output=True,
            timeout=30,
        )
    assert (done.returncode, done.stdout, done.stderr) == (3, b"4 True\nTrue\n", b"")


def test_the_agent_finds_a_late_daemon_and_a_restarted_one(machine, new_folder, start_daemon):
    folder = new_folder()
    with Job(machine, folder / "agent/agent.sock") as job:
        job(f"{START}; live = filled(MIB); import os; os.chdir('/')")
        for end in ("kill", "stop", "kill"):
            job("cache(GIB)")
            daemon = start_daemon(machine, folder=folder)
            wait_until(lambda api=daemon.admin: has_agent(api, job.pid))
            assert daemon.admin.ReclaimMemory(name=job.name).released_bytes == GIB
            getattr(daemon, end)()
            assert job("holds(live)")


def test_the_agent_takes_no_signal_and_logs_only_when_asked(start_job):
    job = start_job(GPUKEEPER_AGENT_LOG="1")
    job.may_log = True
    assert "Connected to the daemon" in job.errors()
    assert len(job.agents_threads()) == 2
    for thread in job.agents_threads():
        blocked = int((thread / "status").read_text().partition("SigBlk:")[2].split()[0], 16)
        catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
        assert all(blocked >> (number - 1) & 1 for number in catchable)
    assert job("import signal; list(signal.pthread_sigmask(signal.SIG_BLOCK, []))") == []


def test_a_child_does_not_inherit_the_connection(api, job):
    job("import os, signal, warnings; warnings.simplefilter('ignore'); read, write = os.pipe()")
    child = job(
        "child = os.fork()\nif child == 0: os.close(write); os.read(read, 1); os._exit(0)\nchild"
    )
    wait_until(lambda: not sockets_of(child))
    assert (has_agent(api, job.pid), has_agent(api, child)) == (True, False)


def test_a_descriptor_that_the_workload_takes_over_is_left_alone(api, job):
    (number,) = sockets_of(job.pid)
    job(f"import os, socket; near, far = socket.socketpair(); os.dup2(near.fileno(), {number})")
    wait_until(lambda: not isinstance(outcome(api.ListPools, parent=job.context), ApiError))
    assert job(f"os.write({number}, b'mine'); far.recv(100).decode()") == "mine"


def test_a_stopped_workload_delays_nothing_and_is_not_changed_later(api, job, start_job):
    job("cache(GIB)")
    other = start_job()
    pool = f"{job.context}/pools/default"
    api.GetPool(name=pool)
    with stopped(job.pid):
        with refused("UNAVAILABLE", "AGENT_UNRESPONSIVE", saying="is stopped"):
            api.TrimPool(name=pool)
        errors = {p.pid: p.agent.error.reason for p in api.ListProcesses(timeout=5).processes}
        assert errors == {job.pid: "AGENT_UNRESPONSIVE", other.pid: ""}
        states = {
            c.pid: enum_name(c, "state") for c in api.ListContexts(parent="devices/-").contexts
        }
        assert states == {job.pid: "UNREACHABLE", other.pid: "READY"}
        with refused("UNAVAILABLE", "AGENT_UNRESPONSIVE"):
            api.ReclaimMemory(name=job.name)
        assert api.state(job.context) == "UNREACHABLE"
    wait_until(lambda: not api.GetProcess(name=job.name).agent.HasField("error"))
    assert api.GetPool(name=pool).reserved_bytes == GIB


def test_a_workload_whose_clock_is_ahead_can_be_called(api, daemon, machine):
    ahead = ["unshare", "--map-root-user", "--time", "--fork", "--monotonic=86400"]
    if subprocess.run([*ahead, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no time namespace")
    on_node = machine.command
    machine.command = lambda *words: [*ahead, *on_node(*words)]
    with Job(machine, daemon.agent_socket) as job:
        pid = job(f"{START}; cache(GIB); import os; os.getpid()")
        assert api.ReclaimMemory(name=f"processes/{pid}").released_bytes == GIB


def test_an_agent_cannot_add_a_gpu(api, daemon, simulate):
    with Job(simulate(), daemon.agent_socket) as elsewhere:
        elsewhere(f"{START}; cache(GIB)")
        assert has_agent(api, elsewhere.pid)
        assert not api.ListContexts(parent="devices/-").contexts
        assert api.ReclaimMemory(name=elsewhere.name).released_bytes == 0


def test_a_prefetch_in_a_workload_must_fit(api, machine, job):
    job("managed(4 * GIB); filled(7 * GIB)")
    buffer = api.ListBuffers(parent=job.context).buffers[0].name
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.PrefetchBuffer(name=buffer, location="devices/0")
    api.PrefetchBuffer(name=buffer, location="devices/0", length_bytes=MIB)
    assert machine.status()[0]["fault"] == "none"


@pytest.fixture
def hello(machine, new_folder):
    """The first message of a real agent."""
    path = new_folder() / "s"
    with (
        socket.create_server(str(path), family=socket.AF_UNIX) as server,
        Job(machine, path) as job,
    ):
        job.send(START)
        with server.accept()[0] as link:
            frame = link.recv(4096)
        job.receive()
    return frame


@pytest.fixture
def connect(daemon):
    def connect():
        link = socket.socket(socket.AF_UNIX)
        link.connect(str(daemon.agent_socket))
        link.settimeout(20)
        return link

    return connect


def wait_until_closed(link):
    with contextlib.suppress(ConnectionResetError):
        while link.recv(4096):
            pass


def test_nonsense_closes_only_its_own_connection(api, job, hello, connect):
    noise = random.Random(1)
    messages = [b"\xff" * 4, struct.pack("<I", MIB), bytes(4), hello + hello]
    messages += [struct.pack("<I", 64) + noise.randbytes(64) for _ in range(100)]
    for message in messages:
        with connect() as link:
            link.sendall(message)
            wait_until_closed(link)
    assert api.ListPools(parent=job.context).pools


def test_a_silent_agent_is_given_up_on_and_an_answer_too_large_is_not_read(api, hello, connect):
    with connect() as link:
        link.sendall(hello)
        link.recv(4096)
        assert (
            api.GetProcess(name=f"processes/{os.getpid()}").agent.error.reason
            == "AGENT_UNRESPONSIVE"
        )
        with refused("UNAVAILABLE", "AGENT_UNRESPONSIVE"):
            api.ListPools(parent=f"devices/0/contexts/pid-{os.getpid()}")
        link.sendall(struct.pack("<I", MIB))
        wait_until_closed(link)
    assert not has_agent(api, os.getpid())


def test_a_process_has_one_connection_however_many_it_opens(api, daemon, hello, connect):
    api.GetNode()
    before = len(sockets_of(daemon.process.pid))
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(connect()) for _ in range(200)]
        links[-1].sendall(hello)
        assert links[-1].recv(4096)
        assert len(sockets_of(daemon.process.pid)) == before + 1


def test_a_connection_does_not_outlive_its_process(api, daemon, hello, package):
    with socket.socket(socket.AF_UNIX) as link:
        code = f"import os, socket; link = socket.socket(fileno={link.fileno()}); "
        code += f"link.connect('{daemon.agent_socket}'); "
        code += f"link.send({hello}); link.recv(99); print(os.getpid())"
        pid = int(output_of(python_command(package, "-c", code), pass_fds=[link.fileno()]))
        assert not api.ListContexts(parent="devices/-").contexts
        with refused("NOT_FOUND"):
            api.ReclaimMemory(name=f"processes/{pid}")
