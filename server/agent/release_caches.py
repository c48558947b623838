"""Runs inside a workload, on the agent's thread. It uses only modules that are loaded already."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    # A device's ordinal, the bytes that were cached, those released, and why any stayed.
    Finding = tuple[int, int, int, str]

    # python.cc provides these. python_lock.h explains the first three.
    def acquire_lock() -> None: ...
    def release_lock() -> None: ...
    def reset_lock() -> None: ...

    # The first pauses the job. It gives None to be called again, "" once it has called `free`, or
    # else why it has not. The extension module at that path keeps the GIL during `free`.
    def free_if_idle(free: "Callable[[], object]", extension: "str | None") -> "str | None": ...
    def resume_job() -> None: ...


modules = sys.modules
guarded = False
# The job's CUDAGraph objects, as a WeakSet. None until may_be_capturing first needs them.
graphs: "Any" = None


def guard() -> None:
    """Makes the interpreter's exit, and a fork, wait for a release that is under way."""
    global guarded
    if not guarded:
        modules["atexit"].register(release_lock)
        modules["atexit"].register(acquire_lock)
        modules["os"].register_at_fork(
            before=acquire_lock, after_in_parent=release_lock, after_in_child=reset_lock
        )
        guarded = True


def free_when_gpu_is_idle(
    free: "Callable[[], object]", take_locks: "Callable[[], object]", extension: "str | None" = None
) -> str:
    """Returns why it did not free. `take_locks` takes and releases the allocator's locks.

    `free` must keep the GIL until it is done. A thread that got it would have to be let through the
    pause, and could launch a kernel that the next free waits for.
    """
    try:
        while (obstacle := free_if_idle(free, extension)) is None:
            take_locks()
        return obstacle and f"The framework's cache was left alone. {obstacle}"
    finally:
        resume_job()


def idle_in_private_pools(cuda: "Any") -> "dict[int, int]":
    """By device, what graphs and MemPools keep unused, beyond what PyTorch counts as split."""
    idle: dict[int, int] = {}
    for segment in cuda.memory_snapshot():
        is_split = segment["active_size"] > 0 and not segment.get("is_expandable")
        if any(segment.get("segment_pool_id", ())) and not is_split:
            unused = segment["total_size"] - segment["active_size"]
            idle[segment["device"]] = idle.get(segment["device"], 0) + unused
    return idle


def track_graphs(graph_class: "Any") -> None:
    """Fills `graphs`, and makes each later capture wait for a release that is under way."""
    global graphs
    tracked = modules["weakref"].WeakSet()
    begin = graph_class.capture_begin

    def capture_begin(self: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        acquire_lock()
        try:
            tracked.add(self)
        finally:
            release_lock()
        return begin(self, *args, **kwargs)

    graph_class.capture_begin = modules["functools"].wraps(begin)(capture_begin)
    tracked.update(o for o in modules["gc"].get_objects() if issubclass(type(o), graph_class))
    graphs = tracked


def may_be_capturing(torch: "Any") -> bool:
    """Before 2.13, empty_cache does nothing during any thread's capture. Since, we must check.

    It could otherwise free a block whose address the graph has recorded. The agent sees the
    captures of primary contexts, and this adds those of green contexts.
    """
    if tuple(map(int, str(torch.__version__).split(".")[:2])) < (2, 13):
        return False
    if graphs is None:
        track_graphs(torch.cuda.CUDAGraph)
    try:
        # This raises until the graph's capture has ended.
        for graph in list(graphs):
            graph.pool()
    except RuntimeError:
        return True
    return False


def from_torch(torch: "Any", devices: "list[int]", dry_run: bool) -> "Iterator[Finding]":
    cuda = torch.cuda
    backend = cuda.get_allocator_backend() if cuda.is_initialized() else None
    # That backend's cache is a driver pool, and its empty_cache would break a graph capture.
    if backend in (None, "cudaMallocAsync"):
        return
    if backend != "native":
        yield devices[0], 0, 0, "PyTorch uses a custom allocator, which must register itself."
        return

    if may_be_capturing(torch):
        yield (
            devices[0],
            0,
            0,
            "PyTorch has a CUDA graph that is being captured, or is about to be.",
        )
        return

    def read(device: int) -> "list[int]":
        stats = cuda.memory_stats_as_nested_dict(device)
        kinds = ("reserved_bytes", "active_bytes", "inactive_split_bytes")
        return [stats[kind]["all"]["current"] for kind in kinds]

    def read_all() -> None:
        before.update((device, read(device)) for device in devices)

    def estimate() -> None:
        private = idle_in_private_pools(cuda)
        left.update((d, sum(before[d][1:]) + private.get(d, 0)) for d in devices)

    before: dict[int, list[int]] = {}
    left: dict[int, int] = {}
    read_all()
    has_cache = any(reserved > active + split for reserved, active, split in before.values())
    # What empty_cache calls. It is no Python code, and needs the GIL again only when it is done.
    free = estimate if dry_run else torch._C._cuda_emptyCache
    obstacle = free_when_gpu_is_idle(free, read_all) if has_cache else ""
    if has_cache and not obstacle and not dry_run:
        left.update((device, read(device)[0]) for device in devices)
    note = "PyTorch keeps blocks with live tensors, and private pools."
    for device, (reserved, active, _) in before.items():
        kept = left.get(device, reserved)
        yield (
            device,
            reserved - active,
            reserved - kept,
            obstacle or (note if kept > active else ""),
        )


def from_cupy(cupy: "Any", devices: "list[int]", dry_run: bool) -> "Iterator[Finding]":
    pool = cupy.get_default_memory_pool()
    note = "CuPy keeps blocks that hold live arrays, and those of streams other than the default."

    # A captured graph may still use the free blocks of any other stream.
    free = modules["functools"].partial(pool.free_all_blocks, stream=cupy.cuda.Stream.null)
    # It would release the GIL around each cudaFree.
    runtime = modules["cupy_backends.cuda.api.runtime"].__file__
    total = cached = 0

    def read() -> None:
        nonlocal total, cached
        # Unlike the others, it takes the pool's lock in every version.
        pool.n_free_blocks()
        total, cached = pool.total_bytes(), pool.free_bytes()

    for device in devices:
        with cupy.cuda.Device(device):
            read()
            obstacle, released = "", 0
            if cached:
                obstacle = free_when_gpu_is_idle(
                    pool.free_bytes if dry_run else free, read, runtime
                )
            if cached and not obstacle:
                released = cached if dry_run else total - pool.total_bytes()
            yield device, cached, released, obstacle or (note if released < cached else "")


def release(devices: "list[int]", dry_run: bool) -> str:
    """Returns a line for each Finding: its framework and its parts, with tabs between them."""
    lines = []
    for name, take in (("torch", from_torch), ("cupy", from_cupy)):
        if modules.get(name) is None:
            continue
        try:
            guard()
            # Exit handlers, ours among them, run only after the main thread has ended.
            if modules["threading"].main_thread().is_alive():
                findings = list(take(modules[name], devices, dry_run))
            else:
                findings = [(devices[0], 0, 0, "Python's main thread has ended.")]
        except Exception as error:
            findings = [(devices[0], 0, 0, f"{name} raised {ascii(error)[:200]}.")]
        for device, cached, released, note in findings:
            lines.append(f"{name}\t{device}\t{max(cached, 0)}\t{max(released, 0)}\t{note}")
    return "\n".join(lines)
