"""One slow or greedy party must not stop the rest."""

import contextlib
import fcntl
import os
import pty
import resource
import socket
import subprocess
import time

import pytest

from support import GIB, KIB, MIB, wait_until
from support.api import Api, ApiError, enum_name, outcome
from support.daemon import private_flags
from support.job import START


def connect(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, port), 20)


def test_a_log_that_nobody_reads_stops_nothing_and_is_kept(machine, package, new_folder):
    folder, (reader, writer) = new_folder(), os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    command = machine.command(package.daemon, *private_flags(folder))
    with (
        open(reader, "rb", 0) as log,
        subprocess.Popen(command, stdout=writer, stderr=writer) as daemon,
    ):
        try:
            os.close(writer)
            wait_until((folder / "api.sock").exists)
            api = Api(package, f"unix://{folder}/api.sock")
            wait_until(
                lambda: not isinstance(outcome(api.CordonDevice, name="devices/0"), ApiError)
            )
            os.set_blocking(reader, False)
            text = bytearray()
            wait_until(lambda: text.extend(log.read(MIB) or b"") or b"for admins" in text)
            with open(f"/proc/self/fd/{reader}", "wb", 0) as filler:
                os.set_blocking(filler.fileno(), False)
                wait_until(lambda: filler.write(bytes(64 * KIB)) is None)
            daemon.terminate()
            assert daemon.wait(20) == 0
        finally:
            daemon.kill()


def test_a_terminal_that_nobody_reads_stops_nothing(machine, package, new_folder):
    folder, (master, terminal) = new_folder(), pty.openpty()
    command = machine.command(package.daemon, *private_flags(folder))
    with (
        open(master, "rb"),
        open(terminal, "wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out) as daemon,
    ):
        try:
            wait_until((folder / "api.sock").exists)
            api = Api(package, f"unix://{folder}/api.sock")
            wait_until(lambda: not isinstance(outcome(api.AttachDriver), ApiError))
            for _ in range(300):
                api.AttachDriver(reason="x" * 300, timeout=10)
            daemon.terminate()
            assert daemon.wait(20) == 0
        finally:
            daemon.kill()


@pytest.mark.parametrize("verbosity", ["NONE", "error"])
def test_grpcs_verbosity_leaves_our_log_alone(start_daemon, machine, monkeypatch, verbosity):
    monkeypatch.setenv("GRPC_VERBOSITY", verbosity)
    daemon = start_daemon(machine)
    assert daemon.stop() == 0
    assert "Stopping on signal" in daemon.log()


def test_both_probes_fail_while_the_loop_is_stuck(daemon):
    with daemon.stuck_loop():
        wait_until(lambda: daemon.http("/healthz")[0] == 503, 30)
        status, text = daemon.http("/readyz")
        assert (status, "stuck" in text) == (503, True)
    wait_until(lambda: daemon.http("/healthz")[0] == daemon.http("/readyz")[0] == 200)


def test_a_dry_run_that_waits_for_a_restore_blocks_no_other_gpu(api, machine, start_job):
    # CUDA's first GPU is then NVML's last.
    job = start_job(
        f"{START}; data = filled({MIB})", GPUKEEPER_ALLOW="suspend", CUDA_DEVICE_ORDER=""
    )
    api.suspend(job)
    machine.fault(2, "checkpoint-stalls")
    try:
        resume = api.ResumeProcess.future(name=job.name)
        wait_until(lambda: api.job_state(job) == "RESUMING")
        everywhere = {"lease": {"size_bytes": GIB}, "count": 3, "validate_only": True}
        abandoned = [api.BatchCreateLeases.future(**everywhere) for _ in range(260)]
        # Those beyond the limit are refused, so the rest are waiting.
        wait_until(lambda: any(call.done() for call in abandoned))
        for gpu in (0, 1, 0, 1):
            assert api.lease_state(api.lease(GIB, gpu=gpu, timeout=10)) == "HELD"
        assert sum(call.cancel() for call in abandoned) >= 256
        api.lease(GIB, timeout=10)
    finally:
        machine.fault(2, "none")
    resume.result()
    assert job("holds(data)")


def test_a_gpu_that_is_only_busy_stays_healthy(daemon, api, machine, job):
    machine.fault(0, "list-latency=12")
    lists = [daemon.viewer.ListProcesses.future(device="devices/0") for _ in range(300)]
    assert {tuple(p.pid for p in each.result().processes) for each in lists} == {(job.pid,)}
    assert enum_name(api.GetDevice(name="devices/0").health, "state") == "HEALTHY"
    assert api.events("HEALTH_CHANGED") == []


def test_a_change_goes_before_a_viewers_backlog(daemon, api):
    lease = api.lease(GIB)
    with daemon.stuck_loop():
        lists = [daemon.viewer.ListLeases.future() for _ in range(1025)]
        # The read beyond the limit is refused without the loop, and so is a large request.
        wait_until(lambda: any(each.done() for each in lists))
        deletion = api.DeleteLease.future(name=lease.name)
        for _ in range(20):
            assert outcome(api.GetLease, name="x" * 9000).code == "INVALID_ARGUMENT"
    deletion.result()
    assert sum(not each.exception() and not each.result().leases for each in lists) > 512


@pytest.mark.parametrize("count", [40, 300])
def test_clients_that_never_finish_a_request_block_no_probe(daemon, count):
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(connect(daemon.http_address)) for _ in range(count)]
        for link in links:
            with contextlib.suppress(ConnectionError):
                link.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        assert daemon.http("/healthz") == (200, "ok\n")
        # The probe did not have to wait for others to time out.
        for link in links[-40:]:
            link.sendall(b"y\r\n\r\n")
            assert link.recv(12) == b"HTTP/1.1 200"


def test_idle_connections_shut_out_no_scheduler(secure):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    with (
        secure.api("scheduler.test").WatchEvents(kinds=["CHANGE"], timeout=100) as earlier,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(4500):
            stack.enter_context(connect(secure.daemon.tls_address))
        secure.api("scheduler.test").lease(GIB)
        assert earlier.until(lambda message: message.events)
        wait_until(lambda: secure.daemon.descriptor_count() < 4500)


@pytest.mark.unsanitized
def test_large_denied_requests_are_not_parsed(daemon):
    # Field 4 of CreateLeaseRequest is may_suspend.
    request = b"\x22\x00" * (2 * MIB - 8)
    create = daemon.viewer.channel.unary_unary("/gpukeeper.v1.LeaseService/CreateLease")
    before = daemon.usage("VmHWM")
    for _ in range(4):
        assert create.future(request, timeout=60).code().name == "PERMISSION_DENIED"
    assert daemon.usage("VmHWM") - before < 48 * KIB


def test_leases_that_wait_for_their_pods_do_not_list_an_unchanged_gpus_processes(api, machine, job):
    def lists():
        return machine.status()[0]["process_lists"]

    for number in range(8):
        api.lease(64 * MIB, holder={"pod_uid": f"00000000-0000-0000-0000-00000000000{number}"})
    # The sampler lists them too, and so does the round that follows the last lease.
    began, before = time.monotonic(), lists()
    wait_until(lambda: lists() >= before + 16, 60)
    # A slow machine only makes this longer. Listing at each look for a holder would take 0.3 s.
    assert time.monotonic() - began > 1
