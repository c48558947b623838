"""The machine under test, seen without gpukeeperd."""

import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
from typing import NamedTuple

from support import MIB, wait_until
from support.daemon import process_state


class Gpu(NamedTuple):
    uuid: str
    free_bytes: int
    used_bytes: int


def output_of(command, timeout=100, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Machine:
    daemon_flags = ()

    def __init__(self, package):
        self.package = package

    def used_bytes(self, index=0):
        return self.gpus()[index].used_bytes

    def context_pids(self):
        return set(self.process_bytes())

    @contextlib.contextmanager
    def workload(self, *flags):
        """Runs a neighbour's job, which must end unharmed."""
        command = self.command(self.package.simulator, "workload", *flags)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
            try:
                assert "is ready" in job.stdout.readline()
                yield job
            finally:
                job.terminate()
            assert job.wait(20) == 0


class RealMachine(Machine):
    simulated = False
    # nvidia-smi rounds to whole MiB.
    precision = MIB

    # For a machine that is a container. The tests check the pids against their own.
    daemon_flags = () if os.stat("/proc/self/ns/pid").st_ino == 0xEFFFFFFC else ("--trust_pids",)

    def command(self, *words):
        # So that CUDA's first GPU is NVML's first.
        return ["env", "CUDA_DEVICE_ORDER=PCI_BUS_ID", *words]

    def query(self, fields, kind="gpu"):
        text = output_of(
            ["nvidia-smi", f"--query-{kind}={fields}", "--format=csv,noheader,nounits"]
        )
        return [line.split(", ") for line in text.splitlines()]

    def gpus(self):
        rows = self.query("uuid,memory.free,memory.used")
        return [Gpu(uuid, int(free) * MIB, int(used) * MIB) for uuid, free, used in rows]

    def process_bytes(self):
        rows = self.query("pid,used_memory", kind="compute-apps")
        return {int(pid): int(used) * MIB for pid, used in rows}


class SimulatedMachine(Machine):
    simulated = True
    precision = 0

    def __init__(self, package, folder, flags):
        super().__init__(package)
        self.folder = folder
        self._control("create", *flags)

    def _control(self, verb, *words):
        return output_of([self.package.simulator, verb, self.folder, *words])

    def command(self, *words):
        """As `gpukeeper-sim run`, without the start of one more sanitized program."""
        libraries = self.package.root / "lib/gpukeeper/sim"
        return ["env", f"GPUKEEPER_SIM_DIR={self.folder}", f"LD_LIBRARY_PATH={libraries}", *words]

    def command_by_run(self, *words):
        return [self.package.simulator, "run", self.folder, "--", *words]

    def status(self):
        return json.loads(self._control("status"))["gpus"]

    def gpus(self):
        return [Gpu(*(gpu[field] for field in Gpu._fields)) for gpu in self.status()]

    def process_bytes(self):
        processes = [process for gpu in self.status() for process in gpu["processes"]]
        return {p["pid"]: p["bytes"] for p in processes if p["has_context"]}

    @contextlib.contextmanager
    def stopped(self, pid):
        """Stops a process, but not while it has the simulator's own lock.

        That would stop the whole machine. A real driver's call always runs to its end.
        """
        decision_byte, layout = 1024, "hhqqi4x"

        def is_stopped_outside():
            os.kill(pid, signal.SIGSTOP)
            threads = [int(task) for task in os.listdir(f"/proc/{pid}/task")]
            wait_until(lambda: {process_state(thread) for thread in threads} <= {"T", None})
            with (self.folder / "node.state").open("r+b") as state:
                query = struct.pack(layout, fcntl.F_WRLCK, os.SEEK_SET, decision_byte, 1, 0)
                answer = struct.unpack(layout, fcntl.fcntl(state, fcntl.F_OFD_GETLK, query))
            if answer[0] != fcntl.F_UNLCK:
                os.kill(pid, signal.SIGCONT)
            return answer[0] == fcntl.F_UNLCK

        try:
            wait_until(is_stopped_outside)
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def is_locked(self, job):
        """Whether a checkpoint's lock holds it, with its memory still on a GPU."""
        return any(
            p["locked"] for g in self.status() for p in g["processes"] if p["pid"] == job.pid
        )

    def fault(self, gpu, kind):
        self._control("fault", str(gpu), kind)
