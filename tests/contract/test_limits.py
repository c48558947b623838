import re

import pytest

from support.api import ApiError, outcome, refused

# The probe's name for each limit, and the API's.
FIELDS = {
    "stack_size": "stack_size_bytes",
    "printf_fifo_size": "printf_fifo_size_bytes",
    "malloc_heap_size": "malloc_heap_size_bytes",
    "dev_runtime_sync_depth": "device_runtime_sync_depth",
    "dev_runtime_pending_launch_count": "device_runtime_pending_launch_count",
    "max_l2_fetch_granularity": "max_l2_fetch_granularity_bytes",
    "persisting_l2_cache_size": "persisting_l2_cache_size_bytes",
}


@pytest.mark.parametrize(("limit", "field"), FIELDS.items())
def test_a_limit_reads_back_as_the_driver_has_it(api, context, driver_answers, limit, field):
    name = f"{context}/limits"
    limits = api.GetLimits(name=name)
    default = getattr(limits, field) if limits.HasField(field) else "CUDA_ERROR_UNSUPPORTED_LIMIT"
    assert str(default) == driver_answers[f"limit.{limit}.default"]

    cases = {
        int(match[1]): answer
        for key, answer in driver_answers.items()
        if (match := re.fullmatch(rf"limit\.{limit}\.set\((\d+)\)", key))
    }
    assert len(cases) >= 3
    for value, answer in cases.items():
        updated = outcome(api.UpdateLimits, limits={"name": name, field: value})
        if isinstance(updated, ApiError):
            assert updated.driver_error == answer
        else:
            assert str(getattr(updated, field)) == answer
            setattr(limits, field, int(answer))
        assert api.GetLimits(name=name) == limits


def test_a_failed_update_is_undone(api, machine, context):
    name = f"{context}/limits"
    before, used = api.GetLimits(name=name), machine.used_bytes()
    changes = {"stack_size_bytes": 4096, "malloc_heap_size_bytes": 2**25}
    with refused("INVALID_ARGUMENT", saying="max_l2_fetch_granularity_bytes"):
        api.UpdateLimits(limits={"name": name, **changes, "max_l2_fetch_granularity_bytes": 129})
    assert api.GetLimits(name=name) == before
    assert machine.used_bytes() == used


def test_a_value_that_the_driver_would_wrap_is_refused(api, context):
    with refused("INVALID_ARGUMENT"):
        api.UpdateLimits(limits={"name": f"{context}/limits", "malloc_heap_size_bytes": 2**64 - 1})


def test_what_was_read_can_be_written_back(api, context):
    limits = api.GetLimits(name=f"{context}/limits")
    assert api.UpdateLimits(limits=limits) == limits
