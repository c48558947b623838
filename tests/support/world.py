"""Random leases, allocations, suspensions, exits, expiries and crashes, on two GPUs of 10 GiB.

Jobs allocate only within their leases, so no allocation may fail, whatever a neighbour without the
agent takes and whether or not a daemon runs.
"""

import collections
import itertools
import random

from support import FOR_THE_DRIVER, GIB, MIB, wait_until
from support.api import ApiError, enum_name, outcome
from support.job import START, Job

LONG = 3600


class World:
    # A lease names one of these, or none.
    devices = ("", "devices/0", "devices/1")

    def __init__(self, seed, machine, start_daemon, stack):
        self.random = random.Random(seed)
        self.machine, self.start_daemon, self.stack = machine, start_daemon, stack
        self.daemon = start_daemon(machine)
        self.ids = (f"lease-{number}" for number in itertools.count())
        # Acknowledged and not deleted, by name.
        self.leases = {}
        # The daemon that last showed each lease with a short TTL, by the lease's name.
        self.shown_by = {}
        # The name of each one's lease, which may be gone.
        self.jobs = {}
        self.seen = collections.Counter()
        self.neighbour = None
        self.daemon_dies = True

    @property
    def api(self):
        return self.daemon.admin

    def pick(self, among):
        among = list(among)
        return self.random.choice(among) if among else None

    def running(self):
        return [job for job in self.jobs if self.api.job_state(job) == "RUNNING"]

    def wish(self):
        lease = {"size_bytes": self.random.randint(2, 14) * 512 * MIB}
        lease["device"] = self.pick(self.devices)
        lease["ttl"] = {"seconds": self.pick([1, LONG, LONG])}
        victims = [self.api.full_name(job) for job in self.jobs if self.random.random() < 0.7]
        fields = {"lease_id": next(self.ids), "lease": lease, "may_suspend": victims}
        return fields | {"may_reclaim": self.random.random() < 0.7}

    def create(self, wish=None):
        wish = wish or self.wish()

        def answer():
            lease = outcome(self.api.CreateLease, **wish)
            busy = isinstance(lease, ApiError) and lease.reason == "BUSY"
            return None if busy and "has not been read yet" in lease.message else lease

        lease = wait_until(answer)
        if isinstance(lease, ApiError):
            assert lease.reason == "OUT_OF_MEMORY", lease
            self.seen["refusal"] += 1
        else:
            self.leases[lease.name] = lease
            if lease.ttl.seconds < LONG:
                self.shown_by[lease.name] = self.daemon
            self.seen.update(["grant", *(enum_name(step, "kind") for step in lease.room_steps)])

    def delete(self):
        if name := self.pick(self.leases):
            lease = self.leases.pop(name)
            deleted = outcome(self.api.DeleteLease, name=name)
            assert not isinstance(deleted, ApiError) or lease.ttl.seconds < LONG, deleted

    def start_holder(self):
        unclaimed = [name for name in self.leases if name not in self.jobs.values()]
        if name := self.pick(n for n in unclaimed if self.leases[n].ttl.seconds == LONG):
            lease = self.leases[name]
            variables = {"GPUKEEPER_LEASE": lease.token, "GPUKEEPER_ALLOW": "reclaim,suspend"}
            variables["CUDA_VISIBLE_DEVICES"] = lease.device.removeprefix("devices/")
            job = self.stack.enter_context(Job(self.machine, self.daemon.agent_socket, **variables))
            job(f"{START}; kept = [filled(MIB)]")
            self.jobs[job] = name
            self.allocate(job)

    def allocate(self, job=None):
        job = job or self.pick(self.running())
        if job and (lease := self.leases.get(self.jobs[job])):
            left = max(0, lease.size_bytes - FOR_THE_DRIVER - self.machine.process_bytes()[job.pid])
            if size := int(left * self.pick([0.5, 1])) // (32 * MIB) * (32 * MIB):
                job(self.pick([f"kept.append(filled({size}))", f"cache({size}, new_pool())"]))
                self.seen["allocation"] += 1

    def free(self):
        if job := self.pick(self.running()):
            job("if len(kept) > 1: call('cuMemFree_v2', kept.pop())")

    def grow_beside_a_neighbour(self):
        """It takes all that is free before each step, and half the time the daemon is dead."""
        job = self.pick(job for job in self.running() if self.jobs[job] in self.leases)
        if not job:
            return
        lease = self.leases[self.jobs[job]]

        def is_held():
            shown = self.api.GetLease(name=lease.name)
            return shown.used_bytes + shown.held_bytes > shown.size_bytes - 2 * MIB and shown

        # By the daemon's account, not the gate's.
        rest = max(0, wait_until(is_held).held_bytes - FOR_THE_DRIVER)
        if not self.neighbour:
            self.neighbour = self.stack.enter_context(Job(self.machine, None))
            self.neighbour("from driver import *; from allocating import *; call('cuInit', 0)")
        kills = self.daemon_dies and self.random.random() < 0.5
        if kills:
            self.daemon.kill()
        gpu = [each.uuid for each in self.machine.gpus()].index(lease.device.split("/")[1])
        self.neighbour("handles = []")
        for _ in range(2):
            self.neighbour(f"create_all({gpu}, handles)")
            job(f"block = {rest} and filled({rest})")
            self.neighbour(f"create_all({gpu}, handles)")
            job("if block: call('cuMemFree_v2', block)")
        self.neighbour("while handles: call('cuMemRelease', handles.pop())")
        if kills:
            self.daemon = self.start_daemon(self.machine, folder=self.daemon.folder)
        self.seen["neighbour and crash" if kills else "neighbour"] += 1

    def end_job(self):
        if job := self.pick(self.running()):
            assert job("all(map(holds, kept))")
            job.finish()
            del self.jobs[job]

    def kill_job(self):
        if job := self.pick(self.jobs):
            full_id = self.api.full_name(job).removeprefix("processes/")
            was_running = job in self.running()
            job.kill()
            name = self.jobs.pop(job)
            # Others may have got the room of a suspended holder's lease, which then fails.
            if not was_running and name in self.leases:
                wait_until(lambda: not self.daemon.metric("suspension_size_bytes", process=full_id))
                wait_until(lambda: not self.overbooked())
                if self.api.lease_state(self.leases[name]) == "FAILED":
                    self.api.DeleteLease(name=self.leases.pop(name).name)

    def live_leases(self):
        """A failed one is listed for a minute, whatever its TTL."""
        return [x for x in self.api.ListLeases().leases if enum_name(x, "state") != "FAILED"]

    def await_expiry(self):
        wait_until(lambda: all(each.ttl.seconds == LONG for each in self.live_leases()))

    def suspend(self):
        if job := self.pick(self.running()):
            done = outcome(self.api.suspend, job=job, max_duration={"seconds": 1})
            assert not isinstance(done, ApiError) or done.reason == "NO_AGENT", done

    def crash(self):
        """In the middle of a request, which is then repeated."""
        wish = self.wish()
        self.machine.fault("all", self.pick(["none", "checkpoint-stalls"]))
        call = self.api.CreateLease.future(**wish)
        if self.random.random() < 0.7:
            stalled = {"SUSPENDING", "RESUMING"}
            wait_until(lambda: call.done() or stalled & set(map(self.api.job_state, self.jobs)))
        self.daemon.kill()
        acknowledged = None if call.exception() else call.result()
        self.daemon = self.start_daemon(self.machine, folder=self.daemon.folder)
        self.machine.fault("all", "none")
        self.create(wish)
        if acknowledged and acknowledged.ttl.seconds == LONG:
            assert self.leases[acknowledged.name].token == acknowledged.token
        self.seen["crash"] += 1

    def overbooked(self, slack=0):
        """By the simulator's accounts, read first since meanwhile leases can only end."""
        gpus = self.machine.status()
        leases = self.live_leases()
        holders = {name: job for job, name in self.jobs.items()}
        for gpu in gpus:
            used = {process["pid"]: process["bytes"] for process in gpu["processes"]}
            owed = 0
            for lease in leases:
                holder = holders.get(lease.name)
                # A suspended holder's lease books nothing.
                if lease.device.endswith(gpu["uuid"]) and (not holder or used.get(holder.pid)):
                    owed += max(lease.size_bytes, used.pop(holder.pid) if holder else 0)
            if owed + sum(used.get(job.pid, 0) for job in self.jobs) > 10 * GIB + slack:
                return gpu, leases
        return None

    def check(self):
        # A restore's hold is 32 MiB larger than its job, for as long as it lasts.
        assert not self.overbooked(slack=32 * MIB)
        wait_until(lambda: not self.overbooked())
        # A create of the soak's tour may end after its caller has given up.
        listed = {x.name: x for x in self.api.ListLeases().leases if "tour" not in x.name}
        live = {name for name, lease in listed.items() if enum_name(lease, "state") != "FAILED"}
        for name in self.leases.keys() - live:
            assert name not in listed, listed[name].error.message
            assert self.leases.pop(name).ttl.seconds < LONG, f"{name} is lost"
            self.seen["expiry"] += 1
        for name in live - self.leases.keys():
            # An expiry shows before it is on the disk, so a crash just after it can undo it.
            assert self.shown_by.get(name) not in (None, self.daemon), listed[name]
            self.leases[name] = listed[name]
            self.seen["undone expiry"] += 1
        self.shown_by |= {name: self.daemon for name in live if listed[name].ttl.seconds < LONG}
        states = {p.pid: enum_name(p, "state") for p in self.api.ListProcesses().processes}
        assert "FAILED" not in [states[job.pid] for job in self.jobs]

    def weights(self):
        """How often each step is taken."""
        weights = {self.create: 10, self.start_holder: 10, self.delete: 5, self.allocate: 3}
        weights |= {self.crash: 3, self.suspend: 2, self.end_job: 1, self.kill_job: 1}
        return weights | {self.await_expiry: 1, self.free: 2, self.grow_beside_a_neighbour: 3}

    def run(self, steps):
        try:
            for step in steps:
                step()
                self.check()
            self.wind_down()
        finally:
            for job in self.jobs:
                job.kill()

    def draw(self, weights, count):
        return self.random.choices(list(weights), weights.values(), k=count)

    def wind_down(self):
        while self.leases:
            self.delete()
        while self.jobs:
            wait_until(self.running)
            self.end_job()
        wait_until(lambda: not any(gpu.used_bytes for gpu in self.machine.gpus()[:2]))
        wait_until(lambda: not self.daemon.metric("suspension_size_bytes"))
