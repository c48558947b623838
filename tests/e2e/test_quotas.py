"""Quotas, and fairness between users."""

import pytest

from support import GIB, wait_until
from support.api import refused, steps_of
from support.job import START
from support.users import users_of


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=2", "--memory=40GiB")


@pytest.fixture
def file(new_folder):
    file = new_folder() / "quotas"
    file.write_text("user * memory=none\n")
    return file


@pytest.fixture
def daemon(start_daemon, machine, file):
    return start_daemon(machine, f"--quotas={file}", "--unclaimed_timeout=2s").once_ready()


@pytest.fixture
def set_quotas(daemon, file):
    def set_quotas(text, saying="Reloaded the quotas"):
        before = len(daemon.log())
        file.write_text(text)
        wait_until(lambda: saying in daemon.log()[before:])

    return set_quotas


@pytest.fixture
def users(machine, daemon):
    with users_of(machine, daemon, 3) as found:
        yield found


@pytest.fixture
def users_of_one_group(machine, daemon):
    with users_of(machine, daemon, 2, in_one_group=True) as found:
        yield found


def over_quota(saying):
    return refused("RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED", saying=saying)


def test_leases_growth_and_jobs_without_a_lease_count(api, users, set_quotas):
    ann, bob, _ = users
    set_quotas(f"user * memory=10GiB\nuser {bob.name} memory=30GiB\n")
    lease = ann.api.lease(4 * GIB)
    ann.job(f"{START}; filled(3 * GIB)")
    with over_quota(f"The quota of user {ann.name} is 10 GiB, of which 7.5"):
        ann.api.lease(3 * GIB, gpu=1)
    with over_quota("10 GiB"):
        ann.api.UpdateLease(name=lease.name, size_bytes=7 * GIB)
    ann.api.UpdateLease(name=lease.name, size_bytes=6 * GIB)
    with over_quota("needs 32 GiB"):
        bob.api.BatchCreateLeases(lease={"size_bytes": 16 * GIB}, count=2, queue=True)
    bob.api.lease(30 * GIB, gpu=1)
    api.lease(20 * GIB)


def test_requests_at_once_cannot_pass_it_together(users, set_quotas):
    set_quotas("user * memory=10GiB")
    lease = {"size_bytes": 4 * GIB}
    calls = [users[0].api.CreateLease.future(lease=lease) for _ in range(10)]
    assert sum(call.exception() is None for call in calls) == 2


def test_one_over_its_quota_waits_without_keeping_others_back(api, users, set_quotas):
    ann, bob, _ = users
    set_quotas(f"group {ann.group} memory=10GiB\n")
    ann.api.lease(8 * GIB)
    waiting = ann.api.lease(8 * GIB, queue=True)
    wait_until(lambda: f"group {ann.group}" in api.GetLease(name=waiting.name).queue_place.reason)
    bob.api.DeleteLease(name=bob.api.lease(32 * GIB).name)
    set_quotas(f"group {ann.group} memory=16GiB\n")
    assert api.granted(waiting).held_bytes == 8 * GIB


def test_a_bad_edit_is_rejected_with_its_line(daemon, users, set_quotas):
    set_quotas("user * memory=2GiB\n")
    set_quotas("user * memory=20GiB\nuser ann memory=24000\n", saying="Line 2: '24000'")
    assert daemon.metric("config_rejected", config="quotas") == [1]
    with over_quota("2 GiB"):
        users[0].api.lease(3 * GIB)


def test_a_priority_from_the_file_suspends_a_lower_job(api, users, set_quotas):
    ann, bob, _ = users
    set_quotas(f"user {ann.name} priority=5\n")
    variables = {"GPUKEEPER_LEASE": bob.api.lease(30 * GIB).token, "GPUKEEPER_ALLOW": "suspend"}
    job = bob.job(f"{START}; data = filled(GIB)", **variables)
    with over_quota(f"The highest priority of {ann.name} is 5"):
        ann.api.lease(20 * GIB, priority=6)
    lease = ann.api.lease(20 * GIB, priority=5)
    assert steps_of(lease) == [("SUSPEND", job.pid)]
    ann.api.DeleteLease(name=lease.name)
    assert job("holds(data)")


def test_the_owner_with_the_least_goes_first_but_not_for_ever(api, users):
    ann, bob, _ = users
    api.lease(20 * GIB)
    ann.api.lease(30 * GIB, gpu=1, holder={"process": ann.job("pass").name})
    running = api.lease(20 * GIB)
    ann.api.lease(20 * GIB, lease_id="ann", queue=True)
    order = []
    for number in range(10):
        bob.api.lease(20 * GIB, lease_id=f"bob{number}", queue=True)
    for _ in range(11):
        waiting = set(api.queue())
        api.DeleteLease(name=running.name)
        (granted,) = wait_until(lambda waiting=waiting: waiting - set(api.queue()))
        order.append(granted)
        running = api.GetLease(name=f"leases/{granted}")
    assert order == [*(f"bob{number}" for number in range(8)), "ann", "bob8", "bob9"]


def test_a_hold_without_a_job_ends_and_one_with_a_live_holder_is_lent(api, users):
    ann, bob, eve = users
    starting = eve.api.lease(40 * GIB, gpu=1, holder={"process": eve.job("pass").name})
    forgotten = ann.api.lease(40 * GIB, ttl=24 * 3600)
    behind = bob.api.lease(10 * GIB, gpu=1, queue=True)
    assert api.granted(bob.api.lease(10 * GIB, queue=True)).held_bytes == 10 * GIB
    assert "while others waited" in api.GetLease(name=forgotten.name).error.message
    api.granted(behind)
    assert (api.lease_state(starting), api.GetLease(name=starting.name).lent_bytes) == (
        "HELD",
        10 * GIB,
    )


def test_a_certificate_has_a_quota_too(start_secure, file):
    file.write_text("certificate * memory=1GiB\ncertificate Scheduler.test memory=4GiB priority=1")
    secure = start_secure(f"--quotas={file}")
    secure.daemon.once_ready()
    with over_quota("certificate user.test is 1 GiB"):
        secure.api("user.test").lease(2 * GIB)
    with over_quota("highest priority"):
        secure.api("scheduler.test").lease(2 * GIB, priority=2)
    secure.api("scheduler.test").lease(4 * GIB)
    secure.api("admin.test").lease(8 * GIB, priority=100)


def test_a_lowered_priority_keeps_no_memory_from_others(api, users, set_quotas):
    ann, bob, _ = users
    set_quotas(f"user {ann.name} priority=5")
    full = api.lease(40 * GIB)
    stale = ann.api.lease(40 * GIB, priority=5, queue=True)
    set_quotas(f"user {ann.name} priority=0")
    api.DeleteLease(name=full.name)
    api.granted(bob.api.lease(20 * GIB, queue=True))
    assert "highest priority" in api.GetLease(name=stale.name).queue_place.reason


def test_what_a_job_uses_already_counts_once(users, set_quotas):
    set_quotas("user * memory=10GiB")
    ann, bob, _ = users
    job = ann.job(f"{START}; filled(7 * GIB)")
    assert ann.api.lease(9 * GIB, holder={"process": job.name}).size_bytes == 9 * GIB
    lease = bob.api.lease(GIB, limit=2**64 - 1)
    bob.job(f"{START}; filled(7 * GIB)", GPUKEEPER_LEASE=lease.token)
    bob.api.UpdateLease(name=lease.name, size_bytes=9 * GIB)
    with over_quota("10 GiB"):
        bob.api.UpdateLease(name=lease.name, size_bytes=11 * GIB)


def test_a_large_request_is_not_starved_within_its_groups_quota(
    api, users_of_one_group, set_quotas
):
    ann, bob = users_of_one_group
    set_quotas(f"group @{ann.group} memory=30GiB")
    held = ann.api.lease(10 * GIB, holder={"process": ann.job("pass").name})
    small = [bob.api.lease(2 * GIB, gpu=1)]
    large = ann.api.lease(20 * GIB, queue=True)
    with over_quota(f"group {ann.group}"):
        ann.api.UpdateLease(name=held.name, size_bytes=11 * GIB)
    for _ in range(8):
        small.append(bob.api.lease(2 * GIB, gpu=1))
        bob.api.DeleteLease(name=small.pop(0).name)
    with over_quota(f"group {ann.group}"):
        bob.api.lease(2 * GIB, gpu=1)
    bob.api.DeleteLease(name=small[0].name)
    assert api.granted(large).held_bytes == 20 * GIB


def test_a_bad_edit_does_not_stop_the_next_start(
    daemon, set_quotas, users, start_daemon, machine, file
):
    set_quotas("user * memory=2GiB\nuser nobody-at-all memory=1GiB", saying="no such name")
    file.write_text("user * memory=20G")
    daemon.stop()
    restarted = start_daemon(machine, f"--quotas={file}", folder=daemon.folder).once_ready()
    assert "quota of user" in users[0].cli("lease create --memory 3GiB", code=6)
    wait_until(lambda: restarted.metric("config_rejected", config="quotas") == [1])
