"""What NVIDIA's driver says of this process. Nothing here starts CUDA."""

import ctypes
import os

from gpukeeper._values import parse_list
from gpukeeper.errors import InvalidArgument, NotFound
from gpukeeper.v1.device_pb2 import Device


def has_cuda_started() -> bool:
    try:
        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _reachable_gpus() -> list[str]:
    """Their names in nvidia-smi's order here. A container or a Slurm job may have only some."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2() != 0:
        return []
    names, count = [], ctypes.c_uint()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
        # One that has failed keeps its number.
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == 0:
            nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid))
        names.append(f"devices/{uuid.value.decode()}")
    nvml.nvmlShutdown()
    return names


def visible_devices(devices: list[Device], cuda_visible_devices: str | None) -> list[str]:
    """The names of those that this process may use. Empty for all."""
    numbered = {device.index: device.name for device in devices if device.HasField("index")}
    reachable = _reachable_gpus() if len(devices) > 1 else []
    # A daemon that has none of them serves simulated GPUs.
    if set(reachable) & set(numbered.values()):
        numbered = dict(enumerate(reachable))
    usable = [
        device
        for device in devices
        if (device.mig_instance.parent or device.name) in numbered.values()
    ]
    if cuda_visible_devices is None:
        return [device.name for device in usable] if len(usable) < len(devices) else []
    names = []
    for text in parse_list(cuda_visible_devices):
        by_number = numbered.get(int(text)) if text.isdecimal() else None
        found = [
            d.name for d in usable if d.name == by_number or d.uuid.lower().startswith(text.lower())
        ]
        if len(found) != 1:
            raise NotFound(
                f"CUDA_VISIBLE_DEVICES has {text!r}, which does not name one GPU that this "
                "process can use."
            )
        names += found
    if not names:
        raise InvalidArgument("CUDA_VISIBLE_DEVICES is empty, so no GPU may be used. Unset it.")
    return names
