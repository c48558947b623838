"""Several processes under one lease, of which some are suspended, stopped or without the agent."""

import os

import pytest

from support import GIB, MIB, wait_until
from support.job import START

ALLOCATING = f"{START}; from allocating import *; blocks = []"


@pytest.mark.parametrize("known_by", ["token", "pod"])
def test_one_that_starts_while_no_daemon_runs_joins_its_sibling(daemon, api, start_job, known_by):
    lease = api.lease(8 * GIB, holder={"process": f"processes/{os.getpid()}"})
    variable = {"token": "GPUKEEPER_LEASE", "pod": "KUBERNETES_SERVICE_HOST"}[known_by]
    start_job(**{variable: lease.token})
    daemon.kill()
    assert start_job(**{variable: lease.token})("fits(6 * GIB), fits(7 * GIB)") == [True, False]
    assert not start_job(GPUKEEPER_LEASE="another")("fits(4 * GIB)")


def test_those_that_start_with_no_daemon_and_no_sibling_keep_the_limit(
    daemon, api, machine, start_daemon, start_job
):
    lease = api.lease(2 * GIB)
    api.UpdateLease(name=lease.name, size_bytes=4 * GIB)
    daemon.kill()
    first = start_job(f"{ALLOCATING}; filled(2 * GIB)", GPUKEEPER_LEASE=lease.token)
    assert first("figures()[1], fits(GIB), fits(2 * GIB)") == [4 * GIB, True, False]
    second = start_job(GPUKEEPER_LEASE=lease.token)
    wait_until(lambda: second("fits(512 * MIB), fits(GIB)") == [True, False])
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    wait_until(lambda: api.GetLease(name=lease.name).held_bytes > 512 * MIB)
    api.DeleteLease(name=lease.name)
    assert list((daemon.folder / "agent/limits").iterdir()) == []


def test_a_launcher_keeps_no_hold_for_a_suspended_job(api, machine, start_job):
    token = api.lease(8 * GIB).token
    start_job("from driver import *; call('cuInit', 0)", GPUKEEPER_LEASE=token)
    job = start_job(f"{START}; filled(4 * GIB)", GPUKEEPER_LEASE=token, GPUKEEPER_ALLOW="suspend")
    other = api.lease(8 * GIB, may_suspend=[api.full_name(job)])
    assert other.held_bytes == machine.used_bytes() == 8 * GIB
    api.DeleteLease(name=other.name)
    assert job("fits(3 * GIB)")


def test_a_suspended_one_keeps_its_share_and_returns_into_the_hold(api, start_job):
    token = (lease := api.lease(6 * GIB)).token
    first = start_job(
        f"{START}; data = filled(3 * GIB)", GPUKEEPER_LEASE=token, GPUKEEPER_ALLOW="suspend"
    )
    second = start_job(GPUKEEPER_LEASE=token)
    api.suspend(first)
    wait_until(lambda: api.GetLease(name=lease.name).held_bytes > 5 * GIB + 256 * MIB)
    start_job(f"{ALLOCATING}; take_all(blocks)", agent=False)
    assert second("fits(GIB), fits(3 * GIB)") == [True, False]
    api.ResumeProcess(name=first.name)
    assert first("holds(data)")


def test_a_stopped_one_does_not_hold_up_the_others(api, machine, start_job):
    token = api.lease(4 * GIB).token
    busy = start_job(f"{START}; loop = Repeating(lambda: fits(64 * MIB))", GPUKEEPER_LEASE=token)
    other = start_job(GPUKEEPER_LEASE=token)
    for _ in range(5):
        with machine.stopped(busy.pid):
            assert other("free_bytes() > 2 * GIB and fits(GIB)")
        busy("fits(2 * MIB)")
    busy("loop.stop()")


def test_what_a_dead_one_used_is_within_the_lease_at_once(api, start_job):
    token = api.lease(6 * GIB, limit=2**64 - 1).token
    holder = start_job(GPUKEEPER_LEASE=token)
    taker = start_job(ALLOCATING, agent=False)
    sibling = start_job(f"{START}; filled(4 * GIB)", GPUKEEPER_LEASE=token)
    sibling.kill()
    taker("take_all(blocks)")
    holder.send("fits(3 * GIB)")
    holder.answers_within(0.5)
    taker("give_back(blocks)")
    assert holder.receive()


def test_what_one_without_the_agent_uses_is_not_promised_again(api, start_job):
    lease = api.lease(6 * GIB)
    with_agent = start_job(GPUKEEPER_LEASE=lease.token)
    without = start_job("from driver import *", agent=False)
    api.ClaimLease(name=lease.name, holder={"process": without.name})
    without("start(); filled(4 * GIB)")
    booked = api.lease(4 * GIB)
    api.ClaimLease(name=booked.name, holder={"process": start_job("pass", agent=False).name})
    wait_until(lambda: with_agent("free_bytes()") < GIB)
    assert with_agent("fits(512 * MIB), fits(3 * GIB)") == [True, False]


def test_a_claim_for_their_parent_leaves_them_the_hold(api, start_job):
    lease = api.lease(8 * GIB)
    api.ClaimLease(name=lease.name, holder={"process": f"processes/{os.getpid()}"})
    start_job()
    wait_until(lambda: api.GetLease(name=lease.name).held_bytes > 7 * GIB)
    assert api.GetLease(name=lease.name).unenforced_reason == ""
