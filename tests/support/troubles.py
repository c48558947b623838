"""A World in which things also break, while every RPC is being called.

GPUs 0 and 1 are the World's. A job stays on GPU 2 throughout. GPU 3 has none, and may be lost.
"""

import contextlib
import os
import signal

from support import GIB, wait_until
from support.api import ApiError, Stream, enum_name, outcome
from support.damage import DAMAGES, check_refused
from support.job import START, Job
from support.tour import tour
from support.world import World

SPARE, DOOMED = 2, 3
# A job outlives these.
PASSING_FAULTS = ("hang", "unknown-error", "hot", "xid=63", "checkpoint-fails", "checkpoint-denied")
FATAL_FAULTS = ("lost", "missing", "ecc", "corrupt", "exclusive", "xid=79", "needs-reset")


class TroubledWorld(World):
    devices = ("devices/0", "devices/1")

    def __init__(self, seed, simulate, start_daemon, stack):
        super().__init__(seed, simulate("--gpus=4", "--memory=10GiB"), start_daemon, stack)
        uuid = self.machine.gpus()[SPARE].uuid
        variables = {"GPUKEEPER_ALLOW": "reclaim,suspend", "CUDA_VISIBLE_DEVICES": uuid}
        self.resident = stack.enter_context(
            Job(self.machine, self.daemon.agent_socket, **variables)
        )
        self.resident(f"{START}; kept = [filled(GIB)]")
        self.resident.context = f"devices/{SPARE}/contexts/pid-{self.resident.pid}"
        self.resident_name = self.api.full_name(self.resident)
        self.succeeded = set()

    def call(self, method, fields, timeout):
        result = outcome(getattr(self.api, method), timeout=timeout, **fields)
        if isinstance(result, Stream):
            result.__exit__()
        if isinstance(result, ApiError):
            assert result.code != "UNKNOWN", (method, result)
            # The stand-in for a full disk also limits files in memory.
            assert result.reason != "INTERNAL" or "File too large" in str(result), (method, result)
        else:
            self.succeeded.add(method)
        return result

    def calls(self, gpu):
        self.settle()
        self.resident(f"cache({GIB})")
        return tour(self.api, f"devices/{gpu}", self.resident, self.resident_name)

    def calm_tour(self):
        for method, fields in self.calls(SPARE):
            result = self.call(method, fields, timeout=30)
            if isinstance(result, ApiError):
                assert (method, result.reason) == ("DetachDriver", "IN_USE"), (method, result)
        self.call("BlockSuspensions", {}, timeout=30)
        self.cancel_a_wait()
        self.settle()

    def cancel_a_wait(self):
        self.settle()
        variables = {
            "GPUKEEPER_WAIT": "1m",
            "CUDA_VISIBLE_DEVICES": self.machine.gpus()[SPARE].uuid,
        }
        with Job(self.machine, self.daemon.agent_socket, **variables) as job:
            job.send(f"{START}; fits(9 * GIB)")
            wait_until(lambda: self.api.waits())
            self.call("CancelWait", {"name": job.name}, timeout=30)
            assert job.receive() is False

    def tour_with(self, trouble, gpu=SPARE):
        """The trouble is a context manager. It begins while one of the calls is under way."""
        calls = self.calls(gpu)
        first = self.random.randrange(len(calls))
        for method, fields in calls[:first]:
            self.call(method, fields, timeout=30)
        method, fields = calls[first]
        streams = self.api.package.methods[method].server_streaming
        under_way = None if streams else getattr(self.api, method).future(**fields)
        with trouble:
            for method, fields in calls[first + 1 :] + calls[:first]:
                self.call(method, fields, timeout=0.1)
        if under_way:
            under_way.exception()
        self.settle()

    def settle(self):
        """Undoes what a tour has left, as an operator would."""

        def is_tidy():
            try:
                return self.tidy()
            except ApiError:
                return False

        wait_until(is_tidy, 60)
        assert self.resident("all(map(holds, kept))")

    def tidy(self):
        api = self.api
        api.AttachDriver()
        leases = [x.name for x in api.ListLeases().leases if "tour" in x.name]
        contexts = [
            x.name for x in api.ListContexts(parent="devices/-").contexts if "tour" in x.name
        ]
        unfit = [
            x.name for x in api.ListDevices().devices if not x.health.schedulable or x.health.faults
        ]
        for name in leases:
            api.DeleteLease(name=name)
        for name in contexts:
            api.DeleteContext(name=name)
        for name in unfit:
            api.UncordonDevice(name=name)
            api.ClearDeviceFaults(name=name)
        resident = api.GetProcess(name=self.resident_name)
        assert enum_name(resident, "state") != "FAILED"
        ready = enum_name(resident, "state") == "RUNNING" and resident.agent.version
        ready = ready and not resident.agent.HasField("error")
        return ready and len(api.ListDevices().devices) == 4 and not (leases or contexts or unfit)

    @contextlib.contextmanager
    def fault(self, gpu, kind):
        self.machine.fault(gpu, kind)
        try:
            yield
        finally:
            self.machine.fault(gpu, "none")

    @contextlib.contextmanager
    def stopped(self, job):
        job.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            job.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def workers_killed(self):
        self.kill_workers()
        yield

    def kill_workers(self):
        for pid in self.daemon.workers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def passing_fault(self):
        gpu = self.random.randint(0, SPARE)
        self.tour_with(self.fault(gpu, self.pick(PASSING_FAULTS)), gpu)

    def fatal_fault(self):
        self.tour_with(self.fault(DOOMED, self.pick(FATAL_FAULTS)), DOOMED)

    def driver_fault(self):
        self.tour_with(self.fault("all", self.pick(["no-driver", "mismatch", "denied"])))

    def stop_agent(self):
        self.tour_with(
            self.stopped(self.pick([self.resident, self.pick(self.jobs) or self.resident]))
        )

    def lose_workers(self):
        self.tour_with(self.workers_killed())

    def fill_disk(self):
        self.tour_with(self.daemon.full_disk())

    def restart(self):
        self.daemon.kill()
        self.daemon = self.start_daemon(self.machine, folder=self.daemon.folder)

    def die_in_trouble(self):
        """A lease that it has acknowledged meanwhile must outlast it."""
        self.settle()
        cannot_save = self.random.random() < 0.5
        with contextlib.ExitStack() as troubles:
            troubles.enter_context(self.stopped(self.resident))
            troubles.enter_context(self.fault(DOOMED, self.pick(["hang", "lost"])))
            with self.daemon.foreign_state_file() if cannot_save else contextlib.nullcontext():
                lease = outcome(self.api.lease, size=GIB, gpu=SPARE, lease_id="tour")
                self.daemon.kill()
            self.restart()
        found = outcome(self.api.GetLease, name="leases/tour")
        assert isinstance(lease, ApiError) == isinstance(found, ApiError) == cannot_save, (
            lease,
            found,
        )
        self.settle()

    def damage_state(self):
        assert self.daemon.stop() == 0
        backup = self.daemon.state_file.read_bytes()
        check_refused(self.machine, self.daemon, self.pick(DAMAGES))
        self.daemon.state_file.write_bytes(backup)
        self.restart()

    def round(self, daemon_dies):
        """Each trouble once, among the World's own steps. Their leases and jobs end with it."""
        self.daemon_dies = daemon_dies
        troubles = [self.calm_tour, self.passing_fault, self.fatal_fault, self.driver_fault]
        troubles += [self.stop_agent, self.lose_workers, self.fill_disk]
        troubles += [self.crash, self.die_in_trouble, self.damage_state] if daemon_dies else []
        weights = self.weights()
        del weights[self.crash]
        steps = troubles + self.draw(weights, 40)
        self.random.shuffle(steps)
        self.run([*steps, self.settle])
        self.calm_tour()
