"""CUDA numbers these GPUs backwards, so a call that goes by number hits the wrong one."""

from support import GIB, MIB


def test_a_context_is_on_the_gpu_that_was_named(start_daemon, machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    api = start_daemon(machine).admin
    api.buffer(api.CreateContext(parent="devices/0").name, "b", GIB)
    assert [gpu.used_bytes // GIB for gpu in machine.gpus()] == [1, 0, 0]
    assert not api.ListContexts(parent="devices/2").contexts


def test_advice_and_prefetch_reach_the_gpu_that_was_named(api, machine, context):
    buffer = api.buffer(context, "m", 8 * MIB, "MANAGED")
    target = f"devices/{machine.gpus()[2].uuid}"
    for advice in ("SET_PREFERRED_LOCATION", "SET_ACCESSED_BY"):
        api.AdviseBuffer(name=buffer, advice=advice, location="devices/2")
    advice = api.PrefetchBuffer(name=buffer, location="devices/2").buffer.advice
    assert [advice.preferred_location, advice.last_prefetch_location, *advice.accessed_by] == [
        target
    ] * 3
    assert [machine.used_bytes(gpu) for gpu in (1, 2)] == [0, 8 * MIB]
