"""Jobs that need twice the GPU between them, at work all at once, while daemons die."""

import collections
import random

from support import GIB, MIB, wait_until
from support.api import ApiError, enum_name, outcome
from support.job import Job
from support.lending import BOTH, with_data

FLAGS = ("--idle_after=100ms", "--time_slice=300ms")
JOBS = 5


class LendingWorld:
    """Each job stays within its lease or what it had, so none may fail or wait for good."""

    def __init__(self, seed, simulate, start_daemon, stack):
        self.random = random.Random(seed)
        self.machine = simulate("--gpus=1", "--memory=4GiB")
        self.start_daemon, self.stack = start_daemon, stack
        self.daemon = start_daemon(self.machine, *FLAGS).once_ready()
        self.leases = {}
        self.crashes = 0
        for number in range(JOBS):
            self.add_job(is_leased=number % 2 == 0)

    def add_job(self, is_leased):
        api = self.daemon.admin
        lease = is_leased and api.lease(2 * GIB, holder_allows_suspend=True, queue=True)
        if lease:
            api.granted(lease)
        token = lease.token if lease else ""
        variables = {"GPUKEEPER_ALLOW": BOTH, "GPUKEEPER_LEASE": token, "GPUKEEPER_WAIT": "1m"}
        job = self.stack.enter_context(Job(self.machine, self.daemon.agent_socket, **variables))
        job(with_data(256 * MIB if lease else GIB))
        self.leases[job] = lease

    def request(self, job):
        size = self.random.randint(1, 4) * 256 * MIB
        grows = self.random.choice([f"assert fits({size})", f"cache({size})", "pass"])
        trims = "call('cuMemPoolTrimTo', get('cuDeviceGetDefaultMemPool', 0), 0)"
        job.send(f"{trims}\n{grows}\nholds(data)" if self.leases[job] else "holds(data)")

    def crash(self, asked):
        """In the middle of an exchange, if there is one."""
        api = self.daemon.admin
        self.machine.fault(0, self.random.choice(["none", "checkpoint-stalls"]))
        wait_until(
            lambda: (
                all(job.answers_within(0) for job in asked)
                or {"SUSPENDING", "RESUMING"} & set(map(api.job_state, self.leases))
            )
        )
        self.daemon.kill()
        self.daemon = self.start_daemon(self.machine, *FLAGS, folder=self.daemon.folder)
        self.machine.fault(0, "none")
        self.crashes += 1

    def step(self):
        asked = self.random.sample(list(self.leases), self.random.randint(1, 3))
        for job in asked:
            self.request(job)
        if self.random.random() < 0.25:
            self.crash(asked)
        for job in asked:
            assert job.answers_within(60), (self.daemon.admin.ListLeases(), self.daemon.log())
            assert job.receive()
        for lease in filter(None, self.leases.values()):
            shown = outcome(self.daemon.admin.GetLease, name=lease.name)
            assert not isinstance(shown, ApiError)
            assert enum_name(shown, "state") == "CLAIMED", shown

    def seen(self):
        events = self.daemon.admin.events("MEMORY_LENT", "MEMORY_RETURNED", "PROCESS_WAITING")
        kinds = collections.Counter(enum_name(event, "kind") for event in events)
        return {**kinds, "crashes": self.crashes}
