import re
import socket

import pytest

from support import GIB, MIB, wait_until
from support.api import enum_name, refused, verdict
from support.machine import output_of


def test_the_node_says_what_it_is(api, machine):
    node = api.GetNode()
    assert node.simulated == machine.simulated
    assert node.hostname == socket.gethostname()
    assert node.device_count == len(machine.gpus())
    assert int(node.driver_version.split(".")[0]) >= 535
    assert not node.HasField("error")
    assert api.health() == api.health("gpukeeper.v1.PoolService") == "SERVING"


def test_devices_are_listed_in_nvml_order(api, machine):
    devices = api.ListDevices().devices
    expected = [(index, f"devices/{gpu.uuid}") for index, gpu in enumerate(machine.gpus())]
    assert [(device.index, device.name) for device in devices] == expected
    assert not any(device.HasField("error") for device in devices)


def test_devices_agree_with_nvidia_smi(api, machine, report):
    if machine.simulated:
        pytest.skip("nvidia-smi does not run on the simulator")
    rows = machine.query("name,pci.bus_id,compute_cap,driver_version,memory.total,memory.reserved")
    for device, row in zip(api.ListDevices().devices, rows, strict=True):
        capability, driver = device.hardware.compute_capability, api.GetNode().driver_version
        assert [device.model, device.pci_address, capability, driver] == row[:4]
        reserved = api.GetMemoryInfo(name=device.name).driver_reserved_bytes
        assert [device.memory.total_bytes / MIB, reserved / MIB] == pytest.approx(
            [int(v) for v in row[4:]], abs=1
        )
        report(f"{device.model}, driver {driver}")
        report(f"total: {device.memory.total_bytes / MIB} MiB, the machine says {row[4]}")


def readings_by_smi_name(device):
    now, hardware = device.telemetry, device.hardware
    reasons = sum(1 << (reason - 1) for reason in now.throttling.reasons)
    return {
        "utilization.gpu": now.utilization_percent,
        "utilization.memory": now.memory_utilization_percent,
        "temperature.gpu": now.temperature_celsius,
        "power.draw": pytest.approx(now.power_milliwatts / 1000, abs=2),
        "enforced.power.limit": now.power_limit_milliwatts / 1000,
        "clocks.sm": now.sm_clock_mhz,
        "clocks.mem": now.memory_clock_mhz,
        "clocks.max.sm": hardware.max_sm_clock_mhz,
        "clocks.max.mem": hardware.max_memory_clock_mhz,
        "clocks_event_reasons.active": reasons,
        "pcie.link.gen.current": now.pcie_generation,
        "pcie.link.gen.max": hardware.max_pcie_generation,
        "pcie.link.width.current": now.pcie_lanes,
        "pcie.link.width.max": hardware.max_pcie_lanes,
        "ecc.mode.current": hardware.ecc_enabled,
        "ecc.errors.corrected.volatile.total": now.volatile_ecc_errors.corrected,
        "ecc.errors.uncorrected.volatile.total": now.volatile_ecc_errors.uncorrected,
        "ecc.errors.corrected.aggregate.total": now.lifetime_ecc_errors.corrected,
        "ecc.errors.uncorrected.aggregate.total": now.lifetime_ecc_errors.uncorrected,
        "remapped_rows.correctable": now.remapped_rows.correctable,
        "remapped_rows.uncorrectable": now.remapped_rows.uncorrectable,
        "remapped_rows.pending": now.remapped_rows.pending,
        "remapped_rows.failure": now.remapped_rows.failed,
        "mig.mode.current": device.mig_enabled,
    }


def smi_number(word):
    words = {"Enabled": 1, "Yes": 1, "Disabled": 0, "No": 0}
    return words[word] if word in words else float.fromhex(word) if "0x" in word else float(word)


BUSY = """
import threading, torch
wanted, a = True, torch.randn(8192, 8192, device="cuda")
def spin():
    while wanted:
        (a @ a).sum().item()
thread = threading.Thread(target=spin, daemon=True)
thread.start()
"""


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_readings_agree_with_nvidia_smi(api, machine, start_with, report, busy):
    if machine.simulated:
        pytest.skip("nvidia-smi does not run on the simulator")
    job = busy and start_with("torch", BUSY)
    wait_until(lambda: (api.GetDevice(name="devices/0").telemetry.utilization_percent > 50) == busy)
    # Some move between two readings, so each need only agree once.
    agreed = {}
    for _ in range(60):
        ours = readings_by_smi_name(api.GetDevice(name="devices/0"))
        theirs = dict(zip(ours, map(smi_number, machine.query(",".join(ours))[0]), strict=True))
        agreed |= {name: value for name, value in theirs.items() if ours[name] == value}
        if len(agreed) == len(ours):
            break
    if job:
        job("wanted = False; thread.join()")
    assert agreed.keys() == ours.keys(), (ours, theirs)
    report(f"{len(agreed)} readings agree, {'busy' if busy else 'idle'}: {agreed}")


def test_topology_agrees_with_nvidia_smi(api, machine, report):
    if machine.simulated:
        pytest.skip("nvidia-smi does not run on the simulator")
    hardware = api.GetDevice(name="devices/0").hardware
    matrix = re.sub(r"\x1b\[\d+m", "", output_of(["nvidia-smi", "topo", "-m"])).splitlines()
    numa = matrix[1].split()[-2]
    assert numa == (str(hardware.numa_node) if hardware.HasField("numa_node") else "N/A")
    links = output_of(["nvidia-smi", "nvlink", "--status", "--id=0"])
    assert hardware.nvlink_count == links.count("GB/s")
    report(f"NUMA node {numa}, {hardware.nvlink_count} NVLinks")


def test_a_working_gpu_is_healthy_and_each_reading_has_its_time(api):
    api.await_xid_listeners()
    device = api.GetDevice(name="devices/0")
    assert verdict(device) == ("HEALTHY", "", "NONE", True)
    started = api.GetNode().start_time.ToNanoseconds()
    for part in (device.memory, device.telemetry, device.hardware):
        assert started <= part.read_time.ToNanoseconds() <= device.read_time.ToNanoseconds()
    assert device.supports.memory_info
    assert device.supports.process_list


def test_a_watcher_sees_a_job_come_and_go(api, machine):
    with api.WatchDevices(interval={"nanos": 20_000_000}) as watch:
        idle = watch.first.devices[0]
        device = len(machine.gpus()) - 1 if machine.simulated else 0
        with machine.workload("--live=1GiB", f"--device={device}") as job:
            watch.until(lambda s: s.devices[0].memory.used_bytes > idle.memory.used_bytes + GIB)
            wait_until(lambda: job.pid in [e.process.pid for e in api.events("PROCESS_STARTED")])
        watch.until(lambda s: s.devices[0].process_count == idle.process_count)
    ended = wait_until(lambda: [e for e in api.events("PROCESS_ENDED") if e.process.pid == job.pid])
    assert [(e.device, e.process.command) for e in ended] == [(idle.name, "gpukeeper-sim")]


def test_a_probe_passes_and_leaves_nothing(daemon, api, machine, report):
    used = machine.used_bytes()
    probe = api.ProbeDevice(name="devices/0")
    assert probe.passed, probe.error
    parts = ("context", "copy_to_device", "kernel", "copy_to_host", "total")
    times = {part: getattr(probe, f"{part}_duration").ToNanoseconds() / 1e6 for part in parts}
    assert min(times.values()) > 0
    assert sum(times.values()) < 2 * times["total"]
    assert (daemon.workers(), machine.used_bytes()) == (set(), used)
    report("probe, ms: " + ", ".join(f"{part} {time:.2f}" for part, time in times.items()))


def test_a_detached_daemon_has_no_nvidia_device_open(daemon, api, machine, job, report):
    def devices_open():
        start = f"{machine.folder}/" if machine.simulated else "/dev/nvidia"
        return {path for path in daemon.open_files() if path.startswith(start)}

    address = job("filled(2**20)")
    context = api.CreateContext(parent="devices/0").name
    with refused("FAILED_PRECONDITION", "IN_USE", saying="Delete them"):
        api.DetachDriver()
    api.DeleteContext(name=context)
    api.await_xid_listeners()
    before = devices_open()
    assert before

    with api.WatchDevices(heartbeat={"nanos": 500_000_000}) as watch:
        api.DetachDriver()
        assert devices_open() == set()
        for call in (api.GetDevice, api.GetMemoryInfo, api.ProbeDevice, api.ReclaimMemory):
            with refused("UNAVAILABLE", "DRIVER_DETACHED"):
                call(name="devices/0")
        with refused("UNAVAILABLE", "DRIVER_DETACHED"):
            api.CreateContext(parent="devices/0")
        assert [daemon.http(page)[0] for page in ("/healthz", "/readyz")] == [200, 503]
        assert daemon.metric("driver_detached") == [1]
        # Heartbeats enough for the daemon to have tried the driver again, if it would.
        watch.until(lambda s: s.node.error.reason == "DRIVER_DETACHED")
        assert not any(watch.next().devices for _ in range(5))
        assert devices_open() == set()

        assert api.AttachDriver().node.device_count == len(machine.gpus())
        watch.until(lambda s: s.devices and s.devices[0].health.schedulable)
    api.await_xid_listeners()
    assert api.ProbeDevice(name="devices/0").passed
    assert job(f"holds({address})")
    report(f"open while attached: {sorted(before)}; none while detached")


def test_a_device_has_cuda_properties(api, driver_answers):
    device = api.GetDevice(name="devices/0")
    assert device.model == driver_answers["device.name"]
    assert enum_name(device, "compute_mode") == "SHARED"
    assert device.properties.warp_size == 32
    assert device.supports.pools
    assert device.properties.max_persisting_l2_cache_bytes == int(
        driver_answers["device.max_persisting_l2"]
    )


def test_a_device_answers_to_index_uuid_and_pci_address(api):
    device = api.GetDevice(name="devices/0")
    pci = device.pci_address
    for alias in (device.uuid, device.uuid.upper(), device.uuid.lower(), pci, pci[4:].lower()):
        assert api.GetDevice(name=f"devices/{alias}").name == device.name


def test_memory_is_a_live_reading(api, machine, report):
    def checked_reading():
        ours, theirs = api.GetMemoryInfo(name="devices/0"), machine.gpus()[0]
        assert ours.total_bytes == ours.free_bytes + ours.used_bytes + ours.driver_reserved_bytes
        assert ours.available_bytes == ours.free_bytes
        assert abs(ours.free_bytes - theirs.free_bytes) <= machine.precision
        assert abs(ours.used_bytes - theirs.used_bytes) <= machine.precision
        report(f"used: {ours.used_bytes / MIB} MiB, the machine says {theirs.used_bytes / MIB}")
        return ours

    idle = checked_reading()
    # The simulator's CUDA numbers the GPUs backwards.
    device = len(machine.gpus()) - 1 if machine.simulated else 0
    with machine.workload("--live=1GiB", "--cached=2GiB", f"--device={device}"):
        assert 3 * GIB < checked_reading().used_bytes - idle.used_bytes < 4 * GIB


def test_without_a_hosted_context_nothing_of_ours_is_on_the_gpu(start_daemon, machine, report):
    others, used = machine.context_pids(), machine.used_bytes()
    daemon = start_daemon(machine)
    api = daemon.admin

    def check_absent():
        assert daemon.workers() == set()
        assert machine.context_pids() == others
        assert machine.used_bytes() == used

    assert api.ListDevices().devices[0].HasField("properties")
    api.GetMemoryInfo(name="devices/0")
    check_absent()

    context = api.CreateContext(parent="devices/0")
    assert machine.context_pids() - others == daemon.workers() == {context.pid}
    report(f"a hosted context takes {(machine.used_bytes() - used) / MIB} MiB")
    api.DeleteContext(name=context.name)
    check_absent()
