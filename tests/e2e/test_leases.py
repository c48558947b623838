"""Admission, holders, expiry and restarts."""

import json

import pytest

from support import GIB, MIB, wait_until
from support.api import ApiError, at_once, enum_name, refused
from support.job import START, Job
from support.pod import seeing

POD = "0f8fad5b-d9cb-469f-a165-70867728950e"


def request_for(size, device="devices/0", **fields):
    return {"lease": {"size_bytes": size, "device": device}, **fields}


def index_of(api, lease):
    return api.GetDevice(name=lease.device).index


def batch(api, size, count, **fields):
    return api.BatchCreateLeases(lease={"size_bytes": size}, count=count, **fields).leases


def history(api):
    return [enum_name(event.lease, "state") for event in api.events("LEASE_CHANGED")]


def test_of_fifty_requests_for_6_gib_of_10_one_wins(api, machine):
    outcomes = at_once(api.CreateLease, [request_for(6 * GIB)] * 50)
    losers = [result for result in outcomes if isinstance(result, ApiError)]
    assert len(losers) == 49
    figures = {"available_bytes": f"{4 * GIB}", "shortfall_bytes": f"{2 * GIB}"}
    assert all((error.code, error.metadata) == ("RESOURCE_EXHAUSTED", figures) for error in losers)
    assert (machine.used_bytes(), len(api.ListLeases().leases)) == (6 * GIB, 1)


def test_two_requests_for_4_gib_both_win(api, machine):
    outcomes = at_once(api.CreateLease, [request_for(4 * GIB)] * 2)
    assert [enum_name(lease, "state") for lease in outcomes] == ["HELD", "HELD"]
    assert (machine.used_bytes(), api.available()) == (8 * GIB, 2 * GIB)


def test_without_a_device_the_tightest_fit_is_chosen(api):
    api.lease(3 * GIB, gpu=1)
    api.lease(7 * GIB, gpu=2)
    assert [index_of(api, api.lease(size * GIB, gpu=None)) for size in (5, 3, 8)] == [1, 2, 0]
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="No device") as refusal:
        api.lease(3 * GIB, gpu=None)
    assert refusal.value.metadata["shortfall_bytes"] == f"{GIB}"


def test_cordoned_and_unhealthy_devices_are_refused_and_passed_over(api, machine):
    api.CordonDevice(name="devices/0", reason="fan")
    machine.fault(1, "lost")
    with refused("FAILED_PRECONDITION", "NOT_SCHEDULABLE", saying="cordoned: fan"):
        api.lease(GIB, gpu=0)
    with refused("FAILED_PRECONDITION", "NOT_SCHEDULABLE", saying="lost"):
        api.lease(GIB, gpu=1)
    assert index_of(api, api.lease(GIB, gpu=None)) == 2
    with refused("FAILED_PRECONDITION", "NOT_SCHEDULABLE", saying="Only 1 of 2"):
        batch(api, GIB, 2)


def test_an_exclusive_gpu_takes_one_lease(api, machine):
    machine.fault(0, "exclusive")
    wait_until(lambda: enum_name(api.GetDevice(name="devices/0"), "compute_mode") != "DEFAULT")
    api.lease(GIB)
    with refused("FAILED_PRECONDITION", "WRONG_COMPUTE_MODE"):
        api.lease(GIB)


def test_a_mig_instance_can_be_leased_and_its_gpu_cannot(api, machine):
    machine.fault(0, "mig=2")
    found = wait_until(lambda: [d for d in api.ListDevices().devices if d.uuid.startswith("MIG-")])
    with refused("FAILED_PRECONDITION", "NOT_SCHEDULABLE", saying="instance"):
        api.lease(GIB, gpu=0)
    assert api.lease(4 * GIB, gpu=None).device in [device.name for device in found]
    assert sorted(index_of(api, lease) for lease in batch(api, GIB, 2)) == [1, 2]


@pytest.mark.parametrize(("before", "after"), [(2, 0), (0, 2)], ids=["joined", "split"])
def test_a_lease_fails_when_mig_takes_its_device_away(api, machine, before, after):
    def first_usable():
        devices = [
            d for d in api.ListDevices().devices if d.HasField("mig_instance") == bool(before)
        ]
        return devices and devices[0].uuid

    machine.fault(0, f"mig={before}")
    lease = api.lease(GIB, gpu=wait_until(first_usable))
    machine.fault(0, f"mig={after}")
    wait_until(lambda: api.lease_state(lease) == "FAILED")


def test_it_fails_too_beside_a_gpu_that_is_missing(daemon, start_daemon, machine):
    daemon.stop()
    machine.fault(2, "missing")
    machine.fault(0, "mig=2")
    api = start_daemon(machine, folder=daemon.folder).once_ready().admin
    found = wait_until(lambda: [d for d in api.ListDevices().devices if d.HasField("mig_instance")])
    lease = api.lease(GIB, gpu=found[0].uuid)
    machine.fault(0, "mig=0")
    wait_until(lambda: api.lease_state(lease) == "FAILED")


def test_a_pools_rounding_takes_nothing_from_a_claimed_lease(api, context, start_job):
    token = api.lease(4 * GIB).token
    beside = api.available()
    start_job(GPUKEEPER_LEASE=token)
    # Just after a job has grown, a reading may show less.
    settled = wait_until(lambda: (now := api.available()) > beside - 12 * MIB and now)
    api.lease(settled - 20 * MIB)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.buffer(context, "pooled", MIB, "POOL")
    api.buffer(context, "plain", MIB)


def test_a_batch_is_all_or_none_and_prefers_nvlink_peers(simulate, start_daemon):
    machine = simulate("--gpus=4", "--memory=10GiB", "--nvlink=pairs")
    api = start_daemon(machine).once_ready().admin
    api.lease(8 * GIB, gpu=0)
    api.lease(4 * GIB, gpu=1)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", saying="Only 3 of 4"):
        batch(api, 5 * GIB, 4)
    assert [gpu.used_bytes // GIB for gpu in machine.gpus()] == [8, 4, 0, 0]
    pair = batch(api, 5 * GIB, 2, batch_id="pair")
    assert [(lease.name, index_of(api, lease)) for lease in pair] == [
        ("leases/pair-0", 2),
        ("leases/pair-1", 3),
    ]
    assert [lease.token for lease in batch(api, 5 * GIB, 2, batch_id="pair")] == [
        lease.token for lease in pair
    ]


def test_batches_that_cross_neither_deadlock_nor_share(api):
    names = [["devices/0", "devices/1"], ["devices/1", "devices/2"], ["devices/2", "devices/0"]]
    requests = [{"lease": {"size_bytes": 6 * GIB}, "devices": pair} for pair in names * 5]
    outcomes = at_once(api.BatchCreateLeases, requests)
    assert sum(not isinstance(result, ApiError) for result in outcomes) == 1
    assert len(api.ListLeases().leases) == 2


def test_a_repeat_gets_the_same_lease_and_another_request_does_not(api, machine):
    outcomes = at_once(api.CreateLease, [request_for(6 * GIB, lease_id="a")] * 8)
    outcomes.append(api.CreateLease(**request_for(6 * GIB, lease_id="a", reason="again")))
    assert len({lease.token for lease in outcomes}) == 1
    with refused("ALREADY_EXISTS"):
        api.CreateLease(**request_for(GIB, lease_id="a"))
    assert (machine.used_bytes(), history(api)) == (6 * GIB, ["HELD"])
    api.DeleteLease(name="leases/a")
    assert machine.used_bytes() == 0
    with refused("NOT_FOUND"):
        api.DeleteLease(name="leases/a")


def test_a_dry_run_changes_nothing(api, machine):
    lease = api.lease(GIB, gpu=None, validate_only=True)
    assert (lease.state, lease.token, index_of(api, lease)) == (0, "", 0)
    assert (machine.used_bytes(), api.ListLeases().leases, history(api)) == (0, [], [])


def test_a_holders_processes_count_against_its_lease_once(api, machine, start_job):
    lease = api.lease(6 * GIB, limit=8 * GIB)
    variables = {"GPUKEEPER_LEASE": lease.token}
    jobs = [start_job(f"{START}; filled(GIB)", **variables) for _ in range(2)]
    # What an agent holds counts as its process's for a moment.
    wait_until(lambda: max(machine.process_bytes().values()) < GIB + 528 * MIB)
    used = sum(machine.process_bytes().values())
    assert (api.GetLease(name=lease.name).used_bytes, api.available()) == (used, 4 * GIB)
    assert not api.events("LEASE_EXCEEDED")

    jobs[0]("filled(4 * GIB)")
    (event,) = wait_until(lambda: api.events("LEASE_EXCEEDED"))
    assert (event.lease.name, api.available()) == (lease.name, 6 * GIB - used)


def test_a_named_process_holds_with_its_children_even_without_the_agent(api, start_job):
    parent = start_job("import subprocess, sys", agent=False)
    lease = api.lease(6 * GIB, holder={"process": parent.name})
    assert api.lease_state(lease) == "HELD"
    code = f"{START}; print(flush=True); input()"
    parent(f"child = subprocess.Popen([sys.executable, '-c', {code!r}], stdin=-1, stdout=-1)")
    parent("child.stdout.readline()")
    wait_until(lambda: api.lease_state(lease) == "CLAIMED")
    assert api.GetLease(name=lease.name).used_bytes > 500 * MIB
    wait_until(lambda: api.available() == 4 * GIB)
    parent("child.communicate(b'\\n')")


def test_a_running_job_needs_only_the_rest_of_its_lease(api, start_job):
    job = start_job(f"{START}; filled(6 * GIB)")
    lease = api.lease(9 * GIB, holder={"process": job.name})
    assert (enum_name(lease, "state"), api.available()) == ("CLAIMED", GIB)
    assert job("fits(2 * GIB)")


def test_a_claim_frees_the_memory_before_it_returns(api, machine, start_job):
    job = start_job("pass", agent=False)
    lease = api.lease(10 * GIB)
    with refused("INVALID_ARGUMENT", saying="holder is required"):
        api.ClaimLease(name=lease.name)
    for _ in range(2):
        api.ClaimLease(name=lease.name, holder={"process": job.name, "pod_uid": POD})
        assert (machine.used_bytes(), api.available()) == (0, 0)
    assert job(f"{START}; fits(9 * GIB)")
    with refused("FAILED_PRECONDITION", "IN_USE", saying=POD):
        api.ClaimLease(name=lease.name, holder={"pod_uid": POD.replace("0", "1")})


def test_a_pods_agent_claims_without_a_token(machine, start_daemon, new_folder):
    folder = new_folder()
    (folder / "cgroup").write_text(f"0::/kubepods/burstable/pod{POD}/{'5d' * 32}\n")
    with Job(machine, folder / "agent/agent.sock") as job:
        in_a_pod = seeing(machine, {f"/proc/{job.pid}/cgroup": folder / "cgroup"})
        api = start_daemon(in_a_pod, folder=folder).once_ready().admin
        lease = api.lease(10 * GIB, holder={"pod_uid": POD})
        assert job(f"{START}; fits(9 * GIB)")
        assert (api.lease_state(lease), api.available()) == ("CLAIMED", 0)


def test_a_wrong_token_claims_nothing(api, start_job):
    lease = api.lease(6 * GIB)
    assert not start_job(GPUKEEPER_LEASE="0" * len(lease.token))("fits(5 * GIB)")
    assert api.lease_state(lease) == "HELD"


def test_the_daemons_own_buffers_respect_a_claimed_lease(api, context, start_job):
    start_job(GPUKEEPER_LEASE=api.lease(8 * GIB).token)
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"):
        api.buffer(context, "big", 3 * GIB)
    api.buffer(context, "small", GIB)


def test_a_lease_expires_unless_it_is_renewed_or_its_holder_lives(api, machine, start_job):
    living = api.lease(GIB, ttl=3, gpu=0)
    job = start_job(GPUKEEPER_LEASE=living.token)
    renewed = api.lease(GIB, ttl=3, gpu=1)
    api.lease(GIB, ttl=4, gpu=2)

    def names_after_renewing():
        api.RenewLease(name=renewed.name)
        return [lease.name for lease in api.ListLeases().leases]

    wait_until(lambda: names_after_renewing() == [living.name, renewed.name])
    wait_until(lambda: machine.used_bytes(2) == 0)
    job.finish()
    wait_until(lambda: not api.ListLeases().leases)
    with refused("NOT_FOUND"):
        api.RenewLease(name=renewed.name)


def test_a_token_is_shown_to_its_creator_alone(daemon, api):
    tokens = [api.lease(GIB, lease_id="a").token, *(lease.token for lease in batch(api, GIB, 2))]
    assert len(set(tokens)) == 3
    shown = [api.GetLease(name="leases/a"), api.RenewLease(name="leases/a"), api.ListLeases()]
    shown += [api.ClaimLease(name="leases/a", holder={"pod_uid": POD}), daemon.viewer.events()]
    wait_until(lambda: len(daemon.audit()) == 3)
    text = f"{shown} {daemon.log()} {json.dumps(daemon.audit())} {daemon.http('/metrics')}"
    assert "leases/a" in text
    assert not [token for token in tokens if token in text]
    assert daemon.state_file.stat().st_mode & 0o077 == 0


def test_after_a_crash_leases_are_held_again_or_say_why_not(daemon, start_daemon, machine):
    api = daemon.admin
    older, younger, claimed = api.lease(4 * GIB), api.lease(3 * GIB), api.lease(2 * GIB)
    with (
        Job(machine, daemon.agent_socket, GPUKEEPER_LEASE=claimed.token) as holder,
        Job(machine, None) as intruder,
    ):
        holder(START)
        daemon.kill()
        intruder(f"{START}; filled(2 * GIB)")
        again = start_daemon(machine, folder=daemon.folder)
        api = again.admin
        wait_until(lambda: api.lease_state(younger) == "FAILED")
        assert [api.lease_state(lease) for lease in (older, claimed)] == ["HELD", "CLAIMED"]
        taken = machine.process_bytes()[intruder.pid]
        assert machine.used_bytes() == pytest.approx(6 * GIB + taken, abs=2 * MIB)
        error = api.GetLease(name=younger.name).error
        assert (error.reason, error.shortfall_bytes) == ("OUT_OF_MEMORY", 3 * GIB - api.available())
        with refused("FAILED_PRECONDITION", "LEASE_FAILED", saying="while the daemon was down"):
            api.RenewLease(name=younger.name)
        assert again.metric("device_lease_size_bytes", state="failed") == [3 * GIB, 0, 0]
    with Job(machine, again.agent_socket, GPUKEEPER_LEASE=older.token) as late:
        assert late(f"{START}; fits(3 * GIB)")


@pytest.mark.parametrize("taken", ["filled(6 * GIB)", "import allocating; allocating.take_all([])"])
@pytest.mark.parametrize("kind", ["holder", "may wait", "has waited"])
def test_after_a_crash_a_placed_job_waits_for_what_was_taken(
    daemon, start_daemon, machine, kind, taken
):
    api = daemon.admin
    if kind == "has waited":
        ahead = api.lease(9 * GIB)
        lease = api.lease(6 * GIB, queue=True)
        api.DeleteLease(name=ahead.name)
        wait_until(lambda: api.lease_state(lease) == "HELD")
        # The answer to this waits for the disk, and so for the grant too.
        api.DeleteLease(name=api.lease(GIB).name)
    else:
        fields = {"holder": {"pod_uid": POD}} if kind == "holder" else {"queue": True}
        lease = api.lease(6 * GIB, **fields)
    daemon.kill()
    wait_until(lambda: machine.used_bytes() == 0)
    with Job(machine, daemon.agent_socket, GPUKEEPER_LEASE=lease.token) as job:
        with Job(machine, None) as intruder:
            intruder(f"{START}; {taken}")
            api = start_daemon(machine, folder=daemon.folder).admin
            wait_until(lambda: api.events("LEASE_MEMORY_TAKEN"))
            assert api.lease_state(lease) == "HELD"
            with refused("UNAVAILABLE", "BUSY", saying="Others have the memory"):
                api.ClaimLease(name=lease.name, holder={"pod_uid": POD})
            job.send(f"{START}; fits(5 * GIB), fits(6 * GIB)")
            wait_until(lambda: api.waits())
        assert job.receive() == [True, False]


def test_memory_that_was_taken_during_a_crash_goes_back_to_its_lease_first(
    daemon, start_daemon, machine
):
    lease = daemon.admin.lease(6 * GIB, queue=True)
    daemon.kill()
    wait_until(lambda: machine.used_bytes() == 0)
    with Job(machine, None) as intruder:
        intruder(f"{START}; filled(8 * GIB)")
        api = start_daemon(machine, folder=daemon.folder).admin
        wait_until(lambda: api.events("LEASE_MEMORY_TAKEN"))
        later = api.lease(6 * GIB, queue=True)
    wait_until(lambda: api.GetLease(name=lease.name).held_bytes == 6 * GIB)
    assert api.lease_state(later) == "QUEUED"
    assert not api.GetLease(name=lease.name).HasField("error")
    assert len(api.events("LEASE_MEMORY_TAKEN")) == 1


def test_the_driver_is_not_detached_from_under_a_hold(api):
    lease = api.lease(GIB)
    with refused("FAILED_PRECONDITION", "IN_USE", saying="holds memory"):
        api.DetachDriver()
    api.DeleteLease(name=lease.name)
    api.DetachDriver()
    api.AttachDriver()
    assert api.lease_state(api.lease(GIB)) == "HELD"


def test_a_hung_gpu_keeps_no_lease_from_another(api, machine):
    api.lease(GIB, gpu=0)
    machine.fault(0, "hang")
    assert index_of(api, api.lease(GIB, gpu=None)) == 1
    assert len(api.ListLeases().leases) == 2
    machine.fault(0, "none")


def test_bad_requests_are_explained(api):
    def one(**fields):
        return {"size_bytes": GIB, **fields}

    for method, fields, saying in [
        ("CreateLease", {}, "size_bytes"),
        ("CreateLease", {"lease": {"size_bytes": 2**64 - 1}}, "size_bytes"),
        ("CreateLease", {"lease": one(ttl={"nanos": 5})}, "from 1s to 24h"),
        ("CreateLease", {"lease": one(ttl={"seconds": 2**62})}, "from 1s to 24h"),
        ("CreateLease", {"lease": one(device="0")}, "devices/DEVICE"),
        ("CreateLease", {"lease": one(holder={"pod_uid": "train"})}, "metadata.uid"),
        ("CreateLease", {"lease": one(holder={"process": "7"})}, "processes/PID"),
        ("CreateLease", {"lease": one(), "lease_id": "a/b"}, "lease_id"),
        ("CreateLease", {"lease": one(), "may_suspend": ["processes/7"]}, "PID-START"),
        ("CreateLease", {"lease": one(), "may_suspend": ["processes/7-7"] * 65}, "at most"),
        ("BatchCreateLeases", {"lease": one()}, "count"),
        ("BatchCreateLeases", {"lease": one(device="devices/0"), "count": 1}, "Use devices"),
        ("BatchCreateLeases", {"lease": one(), "devices": ["devices/0"] * 2}, "twice"),
        ("GetLease", {"name": "a"}, "leases/LEASE"),
        ("SuspendProcess", {"name": "processes/7"}, "PID-START"),
        ("SuspendProcess", {"name": "processes/7-7", "lock_timeout": {}}, "lock_timeout"),
        ("SuspendProcess", {"name": "processes/7-7", "max_duration": {"seconds": -1}}, "max_dur"),
    ]:
        with refused("INVALID_ARGUMENT", saying=saying):
            getattr(api, method)(**fields)
    with refused("OUT_OF_RANGE", saying="of only 3"):
        batch(api, GIB, 4)
    assert not api.ListLeases().leases


def test_nothing_is_promised_that_cannot_be_saved(daemon, api, machine, start_job):
    job = start_job(GPUKEEPER_ALLOW="suspend")
    used = machine.used_bytes()
    with daemon.foreign_state_file(), refused("INTERNAL", "STORAGE_FAILED", saying="No lease"):
        api.lease(GIB)
    with daemon.full_disk(), refused("INTERNAL", "STORAGE_FAILED", saying="No process"):
        api.suspend(job)
    wait_until(lambda: machine.used_bytes() == used)
    assert (api.ListLeases().leases, api.job_state(job)) == ([], "RUNNING")


def test_all_that_is_available_beside_a_managed_buffer_can_be_leased(api, context):
    api.buffer(context, "m", 64 * MIB, "MANAGED")
    assert api.lease_state(api.lease(api.available())) == "HELD"
