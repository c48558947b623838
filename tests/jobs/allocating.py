"""Each way of getting device memory. A call takes about 256 MiB more, and keeps it."""

import itertools
from ctypes import byref, c_int, c_uint64

from driver import call, get, new_pool

STEP = 256 * 2**20
FLOAT = 0x20
stack_sizes = itertools.count(2048, 1024)


def plain():
    get("cuMemAlloc_v2", STEP)


def pitched():
    get("cuMemAllocPitch_v2", byref(c_uint64()), 2**14, STEP // 2**14, 4)


def created():
    pinned, on_device = 1, 1
    get("cuMemCreate", STEP, (c_int * 8)(pinned, 0, on_device, 0), 0)


def default_pool():
    get("cuMemAllocAsync", STEP, None)


def own_pool():
    get("cuMemAllocFromPoolAsync", STEP, new_pool(), None)


def array():
    get("cuArray3DCreate_v2", (c_int * 10)(8192, 0, 8192, 0, 0, 0, FLOAT, 1))


def mipmapped_array():
    get("cuMipmappedArrayCreate", (c_int * 10)(8192, 0, 8192, 0, 0, 0, FLOAT, 1), 2)


def graph_node():
    stream, graph = get("cuStreamCreate", 1), c_uint64()
    call("cuStreamBeginCapture_v2", stream, 2)
    try:
        get("cuMemAllocAsync", STEP, stream)
    finally:
        call("cuStreamEndCapture", stream, byref(graph))
    call("cuGraphLaunch", get("cuGraphInstantiateWithFlags", graph, 0), stream)
    call("cuStreamSynchronize", stream)


def stack_limit():
    call("cuCtxSetLimit", 0, next(stack_sizes))


def until_refused(allocate, most=64):
    """Returns how often it worked, and CUDA's error."""
    for count in range(most):
        try:
            allocate()
        except RuntimeError as error:
            return count, int(str(error).split()[-1])
    return most, 0


def figures():
    free, total = c_uint64(), c_uint64()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value, total.value


def take_all(blocks):
    """Allocates all that is free, and returns how much that was."""
    taken, size = 0, figures()[0] // 2**21 * 2**21
    while size > 0:
        try:
            blocks.append(get("cuMemAlloc_v2", size))
            taken += size
            size = min(size, figures()[0] // 2**21 * 2**21)
        except RuntimeError:
            size = size - 2**21 if size < 2**24 else size // 2**22 * 2**21
    return taken


def create_all(device, handles):
    """As take_all, without a context."""
    size = 2**34
    while size >= 2**21:
        try:
            handles.append(get("cuMemCreate", size, (c_int * 8)(1, 0, 1, device), 0))
        except RuntimeError:
            size //= 2


def give_back(blocks):
    while blocks:
        call("cuMemFree_v2", blocks.pop())
