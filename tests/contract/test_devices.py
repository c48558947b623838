import socket

import pytest

from support import GIB, MIB
from support.api import enum_name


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
        capability, driver = device.properties.compute_capability, api.GetNode().driver_version
        assert [device.model, device.pci_address, capability, driver] == row[:4]
        reserved = api.GetMemoryInfo(name=device.name).driver_reserved_bytes
        assert [device.total_bytes / MIB, reserved / MIB] == pytest.approx(
            [int(v) for v in row[4:]], abs=1
        )
        report(f"{device.model}, driver {driver}")
        report(f"total: {device.total_bytes / MIB} MiB, the machine says {row[4]}")


def test_a_device_has_cuda_properties(api, driver_answers):
    device = api.GetDevice(name="devices/0")
    assert device.model == driver_answers["device.name"]
    assert enum_name(device, "compute_mode") == "SHARED"
    assert device.properties.warp_size == 32
    assert device.properties.supports_pools
    assert device.properties.max_persisting_l2_cache_bytes == int(
        driver_answers["device.max_persisting_l2"]
    )


def test_a_device_answers_to_index_uuid_and_pci_address(api):
    device = api.GetDevice(name="devices/0")
    pci = device.pci_address
    for alias in (device.uuid, device.uuid.upper(), device.uuid.lower(), pci, pci[4:].lower()):
        assert api.GetDevice(name=f"devices/{alias}") == device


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
