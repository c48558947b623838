"""The CUDA driver API for test jobs, simulated or real."""

import contextlib
import ctypes
import threading
from ctypes import byref, c_int, c_uint64

library = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    words = [c_uint64(word) if isinstance(word, int) else word for word in arguments]
    if code := getattr(library, name)(*words):
        raise RuntimeError(f"{name} gave {code}")


def get(name, *arguments):
    """For a function whose first argument is its result."""
    result = c_uint64()
    call(name, byref(result), *arguments)
    return result.value


def start(device=0):
    call("cuInit", 0)
    call("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", device))


def filled(size, value=7):
    """Only the start is written, since simulated memory costs host memory once touched."""
    address = get("cuMemAlloc_v2", size)
    call("cuMemsetD8_v2", address, value, 4096)
    return address


def fits(size):
    """Whether that much could be allocated just now."""
    address = c_uint64()
    if library.cuMemAlloc_v2(byref(address), c_uint64(size)):
        return False
    call("cuMemFree_v2", address)
    return True


def free_bytes():
    return get("cuMemGetInfo_v2", byref(c_uint64()))


def holds(address, value=7):
    data = ctypes.create_string_buffer(4096)
    call("cuMemcpyDtoH_v2", data, address, len(data))
    return set(data.raw) == {value}


def managed(size):
    return get("cuMemAllocManaged", size, 1)


def advice(address, size):
    """Read-mostly, the preferred location and the last prefetch location."""
    values = [c_int() for _ in range(3)]
    for value, attribute in zip(values, (1, 2, 4), strict=True):
        call("cuMemRangeGetAttribute", byref(value), 4, attribute, address, size)
    return [value.value for value in values]


def new_pool(device=0):
    pinned, on_device = 1, 1
    return get("cuMemPoolCreate", (c_int * 22)(pinned, 0, on_device, device))


def cache(size, pool=None, device=0):
    """Leaves `size` bytes unused in a pool."""
    pool = pool or get("cuDeviceGetDefaultMemPool", device)
    call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(2**64 - 1)))
    call("cuMemFreeAsync", get("cuMemAllocFromPoolAsync", size, pool, None), None)
    call("cuStreamSynchronize", None)
    return pool


class Capture:
    """Begins a graph capture in the strictest mode."""

    def __init__(self, after_freeing=0, stream=None):
        self.address = filled(4096, 0)
        self.stream = stream or get("cuStreamCreate", 1)
        if after_freeing:
            call("cuMemFreeAsync", get("cuMemAllocAsync", after_freeing, self.stream), self.stream)
        call("cuStreamBeginCapture_v2", self.stream, 0)

    def replays(self):
        with contextlib.suppress(RuntimeError):
            call("cuMemsetD8Async", self.address, 9, 4096, self.stream)
        graph = c_uint64()
        if library.cuStreamEndCapture(c_uint64(self.stream), byref(graph)):
            return False
        call("cuGraphLaunch", get("cuGraphInstantiateWithFlags", graph, 0), self.stream)
        call("cuStreamSynchronize", self.stream)
        return holds(self.address, 9)


def from_another_thread(relaxed, name, *arguments):
    def run():
        start()
        if relaxed:
            call("cuThreadExchangeStreamCaptureMode", byref(c_int(2)))
        with contextlib.suppress(RuntimeError):
            call(name, *arguments)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()


class Repeating:
    """Calls `step` on a thread until it is stopped."""

    def __init__(self, step):
        self.rounds, self._wanted = 0, True
        self._thread = threading.Thread(target=self._run, args=[step], daemon=True)
        self._thread.start()

    def _run(self, step):
        start()
        while self._wanted:
            step()
            self.rounds += 1

    def stop(self):
        self._wanted = False
        self._thread.join()
        return self.rounds


def checkpoint_step(step, pid):
    """The driver's own Lock, Checkpoint, Restore or Unlock. Only the first has an argument."""
    arguments = (c_int * 16)(10_000 if step == "Lock" else 0)
    call(f"cuCheckpointProcess{step}", pid, arguments)
