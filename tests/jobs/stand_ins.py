"""The parts of PyTorch and CuPy that the agent uses, for the simulator, where neither runs."""

import _ctypes
import atexit  # noqa: F401 (both frameworks load it)
import contextlib
import gc  # noqa: F401 (PyTorch loads it)
import sys
import weakref  # noqa: F401 (PyTorch loads it)
from types import SimpleNamespace

import driver


class Allocator:
    """Keeps freed blocks by stream, and frees them with the driver when asked."""

    def __init__(self, live, cached):
        self.live = live
        self.address = driver.filled(live)
        self.blocks = {stream: (driver.filled(size), size) for stream, size in cached.items()}
        self.before_release = lambda: None

    def free_bytes(self):
        return sum(size for _, size in self.blocks.values())

    def n_free_blocks(self):
        return len(self.blocks)

    def total_bytes(self):
        return self.live + self.free_bytes()

    def free_all_blocks(self, stream=None):
        self.before_release()
        for key in [key for key in self.blocks if stream in (None, key)]:
            driver.call("cuMemFree_v2", self.blocks.pop(key)[0])


class CUDAGraph:
    ended = False

    def capture_begin(self):
        self.ended = False

    def capture_end(self):
        self.ended = True

    def pool(self):
        if not self.ended:
            raise RuntimeError("no capture has ended")


def torch(live, cached, backend="native", in_a_graph=0, version="2.13.0+cu130"):
    allocator = Allocator(live, {"null": cached} if backend == "native" else {})
    if backend == "cudaMallocAsync":
        driver.cache(cached)
        allocator.before_release = lambda: driver.call("cuCtxSynchronize")

    def stats(_device):
        sizes = {
            "reserved": allocator.total_bytes() + in_a_graph,
            "active": live,
            "inactive_split": 0,
        }
        return {f"{kind}_bytes": {"all": {"current": size}} for kind, size in sizes.items()}

    graph = {"device": 0, "segment_pool_id": (1, 0), "total_size": in_a_graph, "active_size": 0}
    cuda = SimpleNamespace(
        memory_snapshot=lambda: [graph],
        CUDAGraph=CUDAGraph,
        is_initialized=lambda: True,
        get_allocator_backend=lambda: backend,
        memory_stats_as_nested_dict=stats,
    )
    bindings = SimpleNamespace(_cuda_emptyCache=allocator.free_all_blocks)
    sys.modules["torch"] = SimpleNamespace(cuda=cuda, _C=bindings, __version__=version)
    return allocator


def cupy(live, cached):
    allocator = Allocator(live, {"null": cached, "captured": 2**21})
    cuda = SimpleNamespace(Device=contextlib.nullcontext, Stream=SimpleNamespace(null="null"))
    sys.modules["cupy"] = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: allocator)
    sys.modules["cupy_backends.cuda.api.runtime"] = _ctypes
    return allocator
