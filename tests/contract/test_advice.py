import pytest

from support import KIB, MIB

SIZE = 8 * MIB


@pytest.fixture
def buffer(api, context):
    return api.buffer(context, "m", SIZE, "MANAGED")


def in_probe_words(advice, gpu):
    ids = {"": -2, "host": -1, gpu: 0}
    accessors = " ".join(str(ids[place]) for place in [*advice.accessed_by, "", "", ""][:3])
    return (
        f"read_mostly {int(advice.read_mostly)}, preferred {ids[advice.preferred_location]}, "
        f"accessed_by [{accessors}], last_prefetch {ids[advice.last_prefetch_location]}"
    )


def test_advice_and_prefetch_read_back_as_the_driver_has_them(api, buffer, driver_answers):
    """Takes the same steps as driver-probe."""
    gpu = api.GetDevice(name="devices/0").name

    def advise(advice, location="", **extent):
        reply = api.AdviseBuffer(name=buffer, advice=advice, location=location, **extent)
        assert reply.buffer == api.GetBuffer(name=buffer, **extent)

    def check(key, **extent):
        advice = api.GetBuffer(name=buffer, **extent).advice
        assert in_probe_words(advice, gpu) == driver_answers[key]

    check("advice.fresh")
    advise("SET_READ_MOSTLY")
    check("advice.after_read_mostly")
    advise("UNSET_READ_MOSTLY", length_bytes=SIZE // 2)
    check("advice.half_unset.whole")
    check("advice.half_unset.second_half", offset_bytes=SIZE // 2)
    advise("UNSET_READ_MOSTLY")
    advise("SET_READ_MOSTLY", length_bytes=1)
    check("advice.one_byte.first_4KiB", length_bytes=4 * KIB)
    check("advice.one_byte.second_4KiB", offset_bytes=4 * KIB, length_bytes=4 * KIB)
    advise("UNSET_READ_MOSTLY")
    advise("SET_PREFERRED_LOCATION", "devices/0")
    check("advice.preferred_device0")
    advise("SET_PREFERRED_LOCATION", "host")
    check("advice.preferred_host")
    advise("UNSET_PREFERRED_LOCATION")
    check("advice.preferred_unset")
    advise("SET_ACCESSED_BY", gpu)
    advise("SET_ACCESSED_BY", "host")
    check("advice.accessed_by_both")
    advise("UNSET_ACCESSED_BY", "host")
    check("advice.accessed_by_host_unset")
    api.PrefetchBuffer(name=buffer, location="devices/0")
    check("prefetch.after_device0")
    api.PrefetchBuffer(name=buffer, location="host")
    check("prefetch.after_host")


def test_prefetch_moves_data_intact(api, machine, buffer):
    api.WriteBuffer(name=buffer, offset_bytes=SIZE - 5, data=b"there")
    used = machine.used_bytes()
    api.PrefetchBuffer(name=buffer, location="devices/0")
    assert machine.used_bytes() >= used + SIZE
    assert api.ReadBuffer(name=buffer, offset_bytes=SIZE - 5).data == b"there"


def test_reads_and_writes_of_managed_memory_take_no_device_memory(api, machine, buffer):
    if machine.simulated:
        pytest.skip("the simulator's managed pages move only by prefetch")
    api.AdviseBuffer(name=buffer, advice="SET_PREFERRED_LOCATION", location="devices/0")
    used = machine.used_bytes()
    api.WriteBuffer(name=buffer, data=bytes(MIB))
    api.ReadBuffer(name=buffer, offset_bytes=4 * MIB, length_bytes=MIB)
    assert machine.used_bytes() == used


def test_advice_on_a_small_buffer_does_not_reach_its_neighbour(api, context):
    first, second = (api.buffer(context, name, 100, "MANAGED") for name in "ab")
    assert api.AdviseBuffer(name=first, advice="SET_READ_MOSTLY").buffer.advice.read_mostly
    assert not api.GetBuffer(name=second).advice.read_mostly
