import pytest

from support import GIB, MIB, NEVER_RELEASE
from support.api import refused

FLAGS = [
    "reuse_follow_event_dependencies",
    "reuse_allow_opportunistic",
    "reuse_allow_internal_dependencies",
]


@pytest.fixture
def pool(context):
    return f"{context}/pools/default"


def churn(api, context, size):
    api.DeleteBuffer(name=api.buffer(context, "scratch", size, "POOL"))


@pytest.mark.parametrize(("threshold", "cached"), [(None, 512 * MIB), (NEVER_RELEASE, 2 * GIB)])
def test_trim_reports_what_nvml_sees(api, machine, context, pool, report, threshold, cached):
    api.UpdatePool(pool={"name": pool, "release_threshold_bytes": threshold})
    churn(api, context, 2 * GIB)
    free, used = api.GetMemoryInfo(name="devices/0").free_bytes, machine.used_bytes()

    trimmed = api.TrimPool(name=pool)
    gained = api.GetMemoryInfo(name="devices/0").free_bytes - free
    report(f"TrimPool released {trimmed.released_bytes} bytes, NVML's free memory rose by {gained}")
    assert trimmed.released_bytes == gained == cached
    assert abs(used - machine.used_bytes() - cached) <= machine.precision
    assert trimmed.pool.reserved_bytes == 0
    assert api.TrimPool(name=pool).released_bytes == 0


def test_trim_keeps_what_is_asked_for_and_what_is_live(api, context, pool):
    live = api.buffer(context, "live", 32 * MIB, "POOL")
    api.WriteBuffer(name=live, data=b"data")
    churn(api, context, 256 * MIB)
    assert api.TrimPool(name=pool, keep_bytes=2**64 - 1).released_bytes == 0
    assert api.TrimPool(name=pool, keep_bytes=100 * MIB).pool.reserved_bytes == 128 * MIB
    assert api.TrimPool(name=pool).pool.reserved_bytes == 32 * MIB
    assert api.ReadBuffer(name=live, length_bytes=4).data == b"data"


def test_a_lowered_threshold_acts_at_the_next_synchronize(api, context, pool):
    churn(api, context, 256 * MIB)
    lowered = api.UpdatePool(pool={"name": pool, "release_threshold_bytes": 0})
    assert (lowered.release_threshold_bytes, lowered.reserved_bytes) == (0, 256 * MIB)
    api.SynchronizeContext(name=context)
    assert api.GetPool(name=pool).reserved_bytes == 0


@pytest.mark.parametrize("flag", FLAGS)
def test_an_update_changes_only_the_settings_present(api, pool, flag):
    expected = api.GetPool(name=pool)
    for value in (False, True):
        setattr(expected, flag, value)
        ignored = {"reserved_bytes": 5, "current": False, "max_size_bytes": 7}
        assert api.UpdatePool(pool={"name": pool, flag: value, **ignored}) == expected
        assert api.GetPool(name=pool) == expected


def test_peaks_last_until_reset(api, context, pool):
    def figures(p):
        return p.used_bytes, p.used_peak_bytes, p.reserved_bytes, p.reserved_peak_bytes

    api.buffer(context, "live", 32 * MIB, "POOL")
    churn(api, context, 64 * MIB)
    assert figures(api.TrimPool(name=pool).pool) == (32 * MIB, 96 * MIB, 32 * MIB, 96 * MIB)
    assert figures(api.ResetPoolPeaks(name=pool).pool) == (32 * MIB,) * 4


def test_a_created_pool_keeps_to_its_maximum(api, context):
    fields = {"max_size_bytes": 256 * MIB, "release_threshold_bytes": MIB, FLAGS[1]: False}
    pool = api.CreatePool(parent=context, pool_id="small", pool=fields)
    assert {field: getattr(pool, field) for field in fields} == fields
    assert not pool.current
    with refused("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY") as caught:
        api.buffer(context, "big", 256 * MIB + 1, "POOL", pool=pool.name)
    assert caught.value.driver_error == "CUDA_ERROR_OUT_OF_MEMORY"
    api.buffer(context, "big", 256 * MIB, "KIND_UNSPECIFIED", pool="small")
    assert api.GetPool(name=pool.name).used_bytes == 256 * MIB


def test_create_is_safe_to_repeat(api, context):
    request = {"parent": context, "pool_id": "p", "pool": {"max_size_bytes": GIB}}
    assert api.CreatePool(**request) == api.CreatePool(**request)
    with refused("ALREADY_EXISTS"):
        api.CreatePool(parent=context, pool_id="p")
    assert len(api.ListPools(parent=context).pools) == 2


def test_the_current_pool_serves_buffers_until_it_is_deleted(api, machine, context, pool):
    current, used = f"{context}/pools/current", machine.used_bytes()
    created = api.CreatePool(parent=context, pool={"release_threshold_bytes": NEVER_RELEASE}).name
    assert api.SetCurrentPool(name=created).pool.current
    assert api.GetPool(name=current).name == created
    assert not api.GetPool(name=pool).current

    buffer = api.buffer(context, "b", 64 * MIB, "POOL")
    assert api.GetBuffer(name=buffer).pool == created
    with refused("FAILED_PRECONDITION", "IN_USE"):
        api.DeletePool(name=created)
    api.DeleteBuffer(name=buffer)
    api.DeletePool(name=created)
    assert api.GetPool(name=current).name == pool
    assert machine.used_bytes() == used
