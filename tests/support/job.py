import contextlib
import json
import os
import re
import select
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from support.api import ApiError, outcome
from support.package import ASAN_OPTIONS, sanitizer_runtime

JOBS = Path(__file__).parents[1] / "jobs"
START = "from driver import *; start()"


def job_environment(package, socket, **variables):
    """With the agent, unless `socket` is None."""
    ours = {"PYTHONPATH": str(JOBS), "PYTHONDONTWRITEBYTECODE": "1", "CUDA_INJECTION64_PATH": ""}
    ours |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "GPUKEEPER_ALLOW": "", "GPUKEEPER_LEASE": ""}
    if socket:
        ours |= {"CUDA_INJECTION64_PATH": package.agent, "GPUKEEPER_AGENT_SOCKET": socket}
    return {name: value for name, value in (os.environ | ours | variables).items() if value != ""}


def python_command(package, *words):
    """Python is not built with the sanitizers that the libraries it loads may need."""
    if not package.sanitized:
        return [sys.executable, *words]
    runtime = sanitizer_runtime(package.root)
    preload = f"LD_PRELOAD={runtime} {Path(sys.executable).parents[1]}/lib/libstdc++.so.6"
    return ["env", preload, f"ASAN_OPTIONS=detect_leaks=0:{ASAN_OPTIONS}", sys.executable, *words]


class Job:
    """A Python workload that runs what it is sent. On leaving, it must exit with 0, silently."""

    def __init__(self, machine, socket, **variables):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            machine.command(*python_command(machine.package, JOBS / "puppet.py")),
            env=job_environment(machine.package, socket, **variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self.pid = self.process.pid
        self.name = f"processes/{self.pid}"
        self.context = f"devices/0/contexts/pid-{self.pid}"
        self.may_log = self._killed = False

    def send(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, f"exit code {self.process.wait()}: {self.errors()}"
        return json.loads(line)

    def answers_within(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def __call__(self, code):
        """Returns the value of the code's last expression."""
        self.send(code)
        return self.receive()

    def failure_of(self, code):
        """The type and the message of the exception that a line of code raises."""
        self(f"raised = None\ntry: {code}\nexcept Exception as error: raised = error")
        return self("f'{type(raised).__name__}: {raised}'")

    def agents_threads(self):
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        return [task for task in tasks if (task / "comm").read_text() == "gpukeeper\n"]

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    def kill(self):
        """For a job that the test has broken on purpose, or that is to die."""
        self._killed = True
        self.process.kill()
        self.process.wait()

    def finish(self):
        if self._killed:
            return
        self.process.stdin.close()
        try:
            assert self.process.wait(30) == 0, self.errors()
        finally:
            self.process.kill()
        assert self.process.stdout.read() == ""
        others = re.sub(r"(?m)^gpukeeper: Waiting for .*\n", "", self.errors())
        assert self.may_log or others == "", others

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._errors, self.process.stdout:
            self.finish()


def harmless_calls(api, job):
    """One of each call that reaches a workload without its consent, as (method, fields)."""
    context, pool = job.context, f"{job.context}/pools/current"
    calls = [
        ("ListProcesses", {}),
        ("GetProcess", {"name": job.name}),
        ("ReclaimMemory", {"name": job.name}),
        ("ReclaimMemory", {"name": job.name, "validate_only": True}),
        ("ListContexts", {"parent": "devices/0"}),
        ("GetContext", {"name": context}),
        ("GetLimits", {"name": f"{context}/limits"}),
        ("ListPools", {"parent": context}),
        ("UpdatePool", {"pool": {"name": pool, "reuse_allow_opportunistic": True}}),
        ("ListBuffers", {"parent": context}),
    ]
    calls += [
        (verb, {"name": pool})
        for verb in ("GetPool", "TrimPool", "SetCurrentPool", "ResetPoolPeaks")
    ]
    listed = outcome(api.ListBuffers, parent=context)
    for buffer in [] if isinstance(listed, ApiError) else listed.buffers[:1]:
        named = {"name": buffer.name}
        calls[:0] = [
            ("AdviseBuffer", {**named, "advice": "SET_PREFERRED_LOCATION", "location": "host"}),
            ("PrefetchBuffer", {**named, "location": "devices/0"}),
            ("PrefetchBuffer", {**named, "location": "host"}),
            ("GetBuffer", named),
        ]
    return calls


@contextlib.contextmanager
def pestering(api, job, only=None):
    """Makes harmless_calls over and over. Yields the list of each one's method and outcome."""
    outcomes, done = [], threading.Event()

    def pester():
        for _ in range(100_000):
            for method, fields in only or harmless_calls(api, job):
                outcomes.append((method, outcome(getattr(api, method), **fields)))
            if done.is_set():
                return

    thread = threading.Thread(target=pester)
    thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        thread.join()


def failures(outcomes):
    return {(method, str(result)) for method, result in outcomes if isinstance(result, ApiError)}
