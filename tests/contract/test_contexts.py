import os
import signal
import time

from support import GIB, MIB, wait_until
from support.api import at_once, enum_name, refused
from support.daemon import is_running


def assert_prepared(api, context):
    (pool,) = api.ListPools(parent=context).pools
    assert pool.name == f"{context}/pools/default"
    assert pool.current
    assert pool.reuse_follow_event_dependencies
    assert pool.release_threshold_bytes == 512 * MIB
    assert pool.reserved_bytes == 0


def test_a_new_context_is_ready_and_prepared(api, machine, driver_answers):
    context = api.CreateContext(parent="devices/0", context_id="scratch")
    assert context.name == f"devices/{machine.gpus()[0].uuid}/contexts/scratch"
    assert enum_name(context, "state") == "READY"
    assert context.api_version == int(driver_answers["context.api_version"])
    assert context.idle_timeout.seconds == 900
    assert abs(context.expire_time.seconds - time.time() - 900) < 60
    assert_prepared(api, context.name)
    assert api.GetContext(name="devices/0/contexts/scratch").pid == context.pid
    for parent in ("devices/0", "devices/-"):
        assert [each.name for each in api.ListContexts(parent=parent).contexts] == [context.name]


def test_creates_with_one_id_share_one_context(daemon, api):
    request = {"parent": "devices/0", "context_id": "same"}
    assert {
        context.pid for context in at_once(api.CreateContext, [request] * 8)
    } == daemon.workers()
    assert len(daemon.workers()) == 1
    with refused("ALREADY_EXISTS"):
        api.CreateContext(**request, context={"idle_timeout": {"seconds": 5}})


def test_creates_without_an_id_make_a_context_each(api):
    assert len({api.CreateContext(parent="devices/0").name for _ in range(2)}) == 2


def test_reset_replaces_the_worker_and_prepares_it_again(api, machine, context):
    fresh_limits, fresh_use = api.GetLimits(name=f"{context}/limits"), machine.used_bytes()
    old_pid = api.GetContext(name=context).pid
    api.UpdateLimits(limits={"name": f"{context}/limits", "stack_size_bytes": 2048})
    api.UpdatePool(pool={"name": f"{context}/pools/default", "release_threshold_bytes": 0})
    api.SetCurrentPool(name=api.CreatePool(parent=context, pool_id="extra").name)
    api.buffer(context, "b", GIB, "POOL")

    reset = api.ResetContext(name=context).context
    assert enum_name(reset, "state") == "READY"
    assert reset.pid != old_pid
    assert not is_running(old_pid)
    assert_prepared(api, context)
    assert api.GetLimits(name=f"{context}/limits") == fresh_limits
    assert not api.ListBuffers(parent=context).buffers
    assert machine.used_bytes() == fresh_use


def test_delete_returns_once_the_memory_is_free(api, machine):
    used = machine.used_bytes()
    context = api.CreateContext(parent="devices/0").name
    api.buffer(context, "b", GIB)
    api.DeleteContext(name=context)
    assert abs(api.GetMemoryInfo(name="devices/0").used_bytes - used) <= machine.precision
    with refused("NOT_FOUND"):
        api.DeleteContext(name=context)


def test_a_forgotten_context_gives_its_memory_back_although_watched(api, machine):
    used = machine.used_bytes()
    context = api.CreateContext(parent="devices/0", context={"idle_timeout": {"seconds": 1}})
    wait_until(lambda: not api.ListContexts(parent="devices/0").contexts)
    assert time.time() >= context.expire_time.ToMilliseconds() / 1000
    assert not is_running(context.pid)
    assert machine.used_bytes() == used


def test_only_calls_that_do_something_put_off_expiry(api, context):
    def expiry():
        return api.GetContext(name=context).expire_time.ToMilliseconds()

    first = expiry()
    wait_until(lambda: time.time() * 1000 > first - 900_000 + 200)
    api.GetPool(name=f"{context}/pools/default")
    api.GetLimits(name=f"{context}/limits")
    assert abs(expiry() - first) < 100
    api.SynchronizeContext(name=context)
    assert expiry() - first > 100


def test_a_killed_worker_fails_only_its_own_context(api, machine, context):
    buffer = api.buffer(context, "kept", 4)
    api.WriteBuffer(name=buffer, data=b"safe")
    used = machine.used_bytes()
    victim = api.CreateContext(parent="devices/0", context_id="victim")
    api.buffer(victim.name, "lost", GIB)

    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: api.state(victim.name) == "FAILED")
    assert "signal 9" in api.GetContext(name=victim.name).error.message
    with refused("FAILED_PRECONDITION", "CONTEXT_FAILED", saying="eset or delete it"):
        api.ListBuffers(parent=victim.name)
    with refused("FAILED_PRECONDITION", "CONTEXT_FAILED"):
        api.CreateContext(parent="devices/0", context_id="victim")
    assert abs(machine.used_bytes() - used) <= machine.precision
    assert api.ReadBuffer(name=buffer).data == b"safe"

    api.ResetContext(name=victim.name)
    assert_prepared(api, victim.name)


def test_a_killed_daemon_leaves_nothing_behind(start_daemon, machine):
    used = machine.used_bytes()
    daemon = start_daemon(machine)
    contexts = [daemon.admin.CreateContext(parent="devices/0") for _ in range(2)]
    daemon.admin.buffer(contexts[0].name, "b", GIB, "POOL")
    # This one cannot notice that its socket has closed.
    os.kill(contexts[0].pid, signal.SIGSTOP)

    daemon.kill()
    wait_until(lambda: not any(is_running(context.pid) for context in contexts))
    wait_until(lambda: machine.used_bytes() == used)
    successor = start_daemon(machine, folder=daemon.folder)
    assert not successor.admin.ListContexts(parent="devices/-").contexts


def test_sigterm_ends_the_workers_and_removes_the_socket(start_daemon, machine):
    used = machine.used_bytes()
    daemon = start_daemon(machine)
    context = daemon.admin.CreateContext(parent="devices/0")
    assert daemon.stop() == 0
    assert not is_running(context.pid)
    assert not daemon.socket.exists()
    assert machine.used_bytes() == used
