"""Unix users on user.sock: what each may do, and that none can touch another's."""

import json
import os
import subprocess
import sys

import pytest

from support import GIB, wait_until
from support.api import ApiError, enum_name, outcome, refused, steps_of
from support.job import START, Job
from support.users import users_of

POD = "12345678-1234-1234-1234-123456789abc"


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=4", "--memory=40GiB")


@pytest.fixture
def users(machine, daemon):
    with users_of(machine, daemon, 12) as found:
        yield found


def not_owner():
    return refused("PERMISSION_DENIED", "NOT_OWNER")


def test_twelve_users_run_at_once_and_are_spread_and_named(api, users, daemon):
    runs = [user.start_cli("run --memory 8GiB -- cat") for user in users]
    leases = wait_until(lambda: len(found := api.ListLeases().leases) == 12 and found, 60)
    assert {lease.owner for lease in leases} == {user.name for user in users}
    assert all(lease.name.startswith("leases/cat-") for lease in leases)
    assert [api.available(gpu) for gpu in range(4)] == [16 * GIB] * 4
    assert sum(daemon.metric("owner_leased_bytes", owner=users[3].name)) == 8 * GIB
    assert users[3].name in users[0].cli("lease list")
    for run in runs:
        assert (run.communicate(timeout=60), run.returncode) == (("", ""), 0)
    assert not api.ListLeases().leases


def test_a_user_manages_their_own_job_and_the_history_names_them(api, users, daemon):
    ann = users[0]
    lease = json.loads(ann.cli("lease create --memory 8GiB --gpu 0 --json"))
    name = lease["name"].removeprefix("leases/")
    assert name.startswith(f"{ann.name}-")
    code = f"{START}; data = filled(GIB); cache(GIB)"
    job = ann.job(code, GPUKEEPER_LEASE=lease["token"], GPUKEEPER_ALLOW="suspend")
    ann.cli(f"lease resize {name} --memory 6GiB")
    assert "1 GiB" in ann.cli(f"reclaim {job.pid}")
    ann.cli(f"suspend {job.pid}")
    assert api.GetLease(name=lease["name"]).holder_suspended
    assert sum(daemon.metric("device_lease_size_bytes", state="claimed")) == 0
    assert sum(daemon.metric("device_lease_size_bytes", state="suspended")) == 6 * GIB
    ann.cli(f"resume {job.pid}")
    assert job("holds(data)")
    ann.cli(f"lease delete {name}")
    assert "needs the admin role" in ann.cli("cordon 0", code=5)

    changes = api.events("CHANGE")
    assert len(changes) == 6
    assert all(f" by {ann.name}" in event.message for event in changes)
    callers = {(line["identity"], line["role"], line["address"]) for line in daemon.audit()}
    assert callers == {(ann.name, "user", "user.sock")}


def test_no_call_lets_a_user_change_anothers_job_or_lease(api, package, users):
    ann, others = users[0], users[1:]
    lease = ann.api.lease(30 * GIB, lease_id="hers")
    waiting = ann.api.lease(30 * GIB, lease_id="next", queue=True)
    code = f"{START}; data = filled(GIB); cache(GIB)"
    allowing = {"GPUKEEPER_ALLOW": "reclaim,suspend,limits,synchronize"}
    job = ann.job(code, GPUKEEPER_LEASE=lease.token, **allowing)
    unleased, asleep = ann.job(code, **allowing), ann.job(code, **allowing)
    api.suspend(asleep)
    pid, size = api.full_name(job), {"size_bytes": GIB}

    def attempts(own):
        for name in (lease.name, waiting.name):
            yield "UpdateLease", {"name": name, "size_bytes": 2 * GIB}
            yield "RenewLease", {"name": name}
            yield "ClaimLease", {"name": name}
            yield "DeleteLease", {"name": name}
        for holder in ({"process": pid}, {"process": job.name}, {"pod_uid": POD}):
            yield "CreateLease", {"lease": size | {"holder": holder}}
            yield "BatchCreateLeases", {"lease": size | {"holder": holder}, "count": 1}
            yield "ClaimLease", {"name": own.name, "holder": holder}
        yield "UpdateLease", {"name": own.name, "holder_process": pid}
        yield "CreateLease", {"lease": size, "may_suspend": [pid]}
        yield "BatchCreateLeases", {"lease": size, "count": 1, "may_suspend": [pid]}
        yield "ReclaimMemory", {"name": job.name}
        yield "SuspendProcess", {"name": pid}
        yield "ResumeProcess", {"name": asleep.name}
        yield "CancelWait", {"name": job.name}

    for user in others:
        own = user.api.lease(GIB, gpu=1)
        for method, fields in attempts(own):
            with not_owner():
                getattr(user.api, method)(**fields)
        # The same request would return her token.
        for taken in ("hers", "next"):
            with refused("ALREADY_EXISTS"):
                user.api.lease(30 * GIB, lease_id=taken, queue=True)
        done = user.api.ReclaimMemory(name="devices/0")
        assert {process.error.reason for process in done.processes} == {"NOT_OWNER"}

    # Every other call only reads, or is denied.
    tried = {method for method, _ in attempts(own)}
    for name, method in package.methods.items():
        if name not in tried and not method.full_name.startswith("grpc."):
            answer = outcome(getattr(others[0].api, name))
            is_denied = isinstance(answer, ApiError) and answer.reason == "ROLE_REQUIRED"
            assert is_denied != name.startswith(("Get", "List", "Watch")), name

    api.DeleteLease(name=waiting.name)
    more = api.available() + GIB // 2
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="does not belong to"):
        others[0].api.lease(more, may_reclaim=True)
    with refused("RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED", saying="highest priority"):
        others[0].api.lease(more, priority=1)
    assert api.GetLease(name=lease.name).size_bytes == 30 * GIB
    assert [api.job_state(one) for one in (job, asleep)] == ["RUNNING", "SUSPENDED"]
    assert api.ReclaimMemory(name=job.name, validate_only=True).released_bytes == GIB
    assert steps_of(ann.api.lease(more, may_reclaim=True)) == [("RECLAIM", unleased.pid)]
    api.DeleteLease(name=lease.name)
    ann.api.ResumeProcess(name=asleep.name)


def test_ownership_outlasts_a_restart(users, daemon, start_daemon, machine):
    ann, bob = users[:2]
    ann.cli("lease create hers --memory 1GiB")
    daemon.kill()
    start_daemon(machine, folder=daemon.folder).once_ready()
    assert f"belongs to {ann.name}" in bob.cli("lease delete hers", code=5)
    ann.cli("lease delete hers")


def test_one_user_cannot_crowd_out_another(users, daemon):
    ann, bob = users[:2]
    for _ in range(8):
        ann.api.BatchCreateLeases(lease={"size_bytes": 40 * GIB}, count=4, queue=True)
    for _ in range(224):
        ann.api.lease(40 * GIB, queue=True)
    with refused("RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED", saying="256 leases"):
        ann.api.lease(GIB, queue=True)

    # It opens connections until one is closed, and keeps the others.
    hog = f"""
import socket, sys
kept = []
for _ in range(600):
    kept.append(socket.socket(socket.AF_UNIX))
    kept[-1].connect({str(daemon.user_socket)!r})
    if not kept[-1].recv(1):
        break
print(len(kept) - 1, flush=True)
sys.stdin.read()"""
    hogging = ann.start(
        [*ann.prefix, sys.executable, "-c", hog], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert 256 < int(hogging.stdout.readline()) < 512
    assert bob.api.lease(GIB, queue=True).owner == bob.name


def test_a_certificate_with_the_role_owns_its_leases_and_their_jobs(secure, machine):
    secure.set_policy("user *.lab.test\n")
    ann, bob = secure.api("Ann.lab.test"), secure.api("bob.lab.test")
    secure.daemon.once_ready()
    lease = ann.lease(4 * GIB)
    assert lease.owner == "ann.lab.test"
    variables = {"GPUKEEPER_LEASE": lease.token, "GPUKEEPER_ALLOW": "suspend"}
    with Job(machine, secure.daemon.agent_socket, **variables) as job:
        job(START)
        for attempt in (
            lambda: bob.suspend(job),
            lambda: bob.DeleteLease(name=lease.name),
            lambda: ann.lease(GIB, holder={"process": f"processes/{os.getpid()}"}),
        ):
            with not_owner():
                attempt()
        ann.suspend(job)
        ann.ResumeProcess(name=job.name)
    secure.api("ann.lab.test").DeleteLease(name=lease.name)


def test_the_socket_can_be_turned_off(start_daemon, machine, daemon):
    assert daemon.user_socket.stat().st_mode & 0o777 == 0o666
    assert not start_daemon(machine, "--user_socket=false").user_socket.exists()


def test_a_large_request_is_granted_while_eleven_users_keep_asking_for_small_ones(api, users):
    ann, others = users[0], users[1:]
    # With the most memory of all, she is last in the order until she has been passed too often.
    ann.api.lease(40 * GIB, gpu=1)
    running = [user.api.lease(10 * GIB).name for user in others[:4]]
    large = ann.api.lease(40 * GIB, queue=True)
    for turn in range(40):
        api.DeleteLease(name=running.pop(0))
        if not running:
            break
        small = others[turn % 11].api.lease(10 * GIB, queue=True)
        if small.device:
            running.append(small.name)
    assert enum_name(api.granted(large), "state") == "HELD"
    assert turn == 8 + 3
    wait_until(lambda: [usage.key for usage in api.GetUsage().usages][:1] == [ann.name])
