"""Holders that a scheduler names: a pod, a token of its own choice, and several tokens."""

import secrets
import subprocess
import uuid

from support import FOR_THE_DRIVER, GIB, MIB, wait_until
from support.api import refused
from support.job import START
from support.lending import FLAGS
from support.pod import put_in_pod, seeing


def test_a_pods_lease_lasts_while_any_process_of_the_pod_lives(start_daemon, machine):
    daemon = start_daemon(seeing(machine, {})).once_ready()
    api, pod = daemon.admin, str(uuid.uuid4())

    def outlives_a_lease_of_another_pod():
        other = api.lease(GIB, ttl=2, holder={"pod_uid": str(uuid.uuid4())})
        wait_until(lambda: other.name not in [each.name for each in api.ListLeases().leases])
        return [each.name for each in api.ListLeases().leases] == [lease.name]

    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as first,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as second,
    ):
        for process in (first, second):
            put_in_pod(daemon, process.pid, pod)
        lease = api.lease(GIB, ttl=1, holder={"pod_uid": pod})
        assert outlives_a_lease_of_another_pod()
        first.kill()
        assert outlives_a_lease_of_another_pod()
    wait_until(lambda: not api.ListLeases().leases)


def test_a_lease_made_again_with_its_token_is_the_running_holders(api, start_job, machine):
    token = secrets.token_hex(16)
    lease = api.lease(8 * GIB, token=token)
    assert lease.token == token
    job = start_job(
        f"{START}; data = filled(6 * GIB)",
        GPUKEEPER_LEASE=token,
        CUDA_VISIBLE_DEVICES=machine.gpus()[0].uuid,
    )
    api.DeleteLease(name=lease.name)
    wait_until(lambda: job("fits(3 * GIB)"))
    again = api.lease(8 * GIB, token=token)
    assert list(again.processes) == [api.full_name(job)]
    assert job("fits(GIB), fits(3 * GIB), holds(data)") == [True, False, True]


def test_a_chosen_token_must_be_a_schedulers_well_formed_and_free(api):
    taken = [api.lease(10 * GIB).token, api.lease(GIB, queue=True).token]
    for token in [*taken, taken[0][:-1] + ("0" if taken[0][-1] != "0" else "1")]:
        with refused("ALREADY_EXISTS", saying="token"):
            api.lease(GIB, gpu=1, token=token)
    for token in ("abc", "A" * 32, "g" * 32):
        with refused("INVALID_ARGUMENT", saying="32 hexadecimal digits"):
            api.lease(GIB, gpu=1, token=token)
    assert len(api.ListLeases().leases) == 2


def test_a_user_cannot_choose_a_token(start_secure):
    with refused("PERMISSION_DENIED", "NOT_OWNER", saying="scheduler role"):
        start_secure().api("user.test").lease(GIB, token=secrets.token_hex(16))


def test_tokens_may_come_in_variables_of_their_own(api, start_job, machine):
    first, second, third = (api.lease(size * GIB).token for size in (1, 2, 3))
    job = start_job(
        CUDA_VISIBLE_DEVICES=machine.gpus()[0].uuid,
        GPUKEEPER_LEASE=first,
        GPUKEEPER_LEASE_A=f" {second.upper()}\r",
        GPUKEEPER_LEASE_B=third,
        GPUKEEPER_LEASE_NAME="train",
    )
    assert 5 * GIB < job("free_bytes()") <= 6 * GIB - FOR_THE_DRIVER - 500 * MIB


def test_a_lease_for_a_job_that_can_sleep_lends_its_unclaimed_hold(start_daemon, machine):
    first = start_daemon(machine, *FLAGS, "--unclaimed_timeout=1s").once_ready()
    firm = first.admin.lease(4 * GIB)
    willing = first.admin.lease(6 * GIB, holder_allows_suspend=True)
    first.stop()
    api = start_daemon(machine, *FLAGS, "--unclaimed_timeout=1s", folder=first.folder).admin
    wait_until(lambda: api.GetLease(name=willing.name).held_bytes)
    api.granted(api.lease(5 * GIB, queue=True))
    assert [api.GetLease(name=each.name).lent_bytes // GIB for each in (firm, willing)] == [0, 5]
