"""Each of the CLI's commands, checked through the API."""

import random

from google.protobuf import json_format

from support import GIB, MIB, NEVER_RELEASE


def steady(value):
    """JSON without what differs from one reading to the next."""
    if isinstance(value, list):
        return [steady(item) for item in value]
    if not isinstance(value, dict):
        return value
    fleeting = ("readTime", "readingAge", "telemetry", "xidEvents")
    return {key: steady(item) for key, item in value.items() if key not in fleeting}


def test_json_is_the_daemons_response(cli, api, context):
    api.buffer(context, "b", 1)
    for line, response in (
        ("node", api.GetNode()),
        ("devices", api.ListDevices()),
        ("devices 0", api.GetDevice(name="devices/0")),
        ("memory 0", api.GetMemoryInfo(name="devices/0")),
        ("limits show test", api.GetLimits(name=f"{context}/limits")),
        ("pool list test", api.ListPools(parent=context)),
        ("buffer list test", api.ListBuffers(parent=context)),
    ):
        assert steady(cli.json(line)) == steady(json_format.MessageToDict(response))
    assert steady(cli.json("memory")["devices"][0]) == steady(cli.json("memory 0"))


def test_a_gpu_can_be_typed_in_many_ways(cli, api):
    device = api.GetDevice(name="devices/0")
    uuid, pci = device.uuid, device.pci_address
    for text in (
        "0",
        uuid.upper(),
        uuid[:12],
        uuid[4:13],
        pci,
        pci[4:].lower(),
        pci[9:],
        device.name,
    ):
        assert cli.json(f"devices {text}")["uuid"] == uuid


def test_context_commands(cli, api):
    assert "ready" in cli("context create c --gpu 0 --idle-timeout 1m30s")
    context = api.GetContext(name="devices/0/contexts/c")
    assert context.idle_timeout.seconds == 90
    assert cli("contexts list").splitlines()[1].split()[:4] == ["0", "c", "ready", str(context.pid)]
    assert context.name in cli("context show", context.name)
    cli("context sync c")
    assert cli.json("context reset c")["context"]["pid"] != context.pid
    assert cli("context delete c") == "Deleted the context c on GPU 0.\n"
    assert not api.ListContexts(parent="devices/-").contexts


def test_limits_commands(cli, api, context):
    shown = cli(
        "limits set test --stack-size 4097 --malloc-heap-size 16Mi "
        "--device-runtime-pending-launch-count 4096"
    )
    assert "the driver made 4112 of 4097" in shown
    limits = api.GetLimits(name=f"{context}/limits")
    assert (limits.malloc_heap_size_bytes, limits.device_runtime_pending_launch_count) == (
        16 * MIB,
        4096,
    )


def test_pool_commands(cli, api, context):
    cli("pool create test/p --max-size 2GiB --opportunistic-reuse off")
    cli("pool use test/p")
    cli("pool set test --release-threshold never")
    pool = api.GetPool(name=f"{context}/pools/p")
    assert (pool.current, pool.max_size_bytes, pool.reuse_allow_opportunistic) == (
        True,
        2 * GIB,
        False,
    )
    assert pool.release_threshold_bytes == NEVER_RELEASE

    cli("buffer create test/b --size 1.5gib --kind POOL")
    cli("buffer delete test/b")
    assert cli("pool trim test --keep 1GiB").startswith(
        "Released 512 MiB. The pool p now holds 1 GiB"
    )
    assert "1 GiB (peak 1.5 GiB)" in cli("pool show", pool.name)
    assert "1 GiB (peak 1 GiB)" in cli("pool reset-peaks test/p")
    cli("pool delete test/p")
    assert len(api.ListPools(parent=context).pools) == 1


def test_a_large_file_goes_to_a_buffer_and_back(cli, context, tmp_path):
    data = random.Random(1).randbytes(40 * MIB + 3)
    (tmp_path / "in").write_bytes(data)
    cli("buffer create test/b --size", "50 MB")
    assert cli("buffer write test/b in --offset 5") == "Wrote 40 MiB.\n"
    cli(f"buffer read test/b out --offset 5 --length {len(data)}")
    assert (tmp_path / "out").read_bytes() == data
    cli("buffer write test/b -", input=b"piped")
    assert cli("buffer read test/b --length 5") == "piped"
    assert cli.json("buffer read test/b --length 3") == {"data": "cGlw"}


def test_advice_commands(cli, api, context):
    cli("buffer create test/m --size 8MiB --kind managed")
    cli("buffer advise test/m SET_READ_MOSTLY --length 4KiB")
    cli("buffer advise test/m set-preferred-location HOST")
    cli("buffer advise test/m set-accessed-by 0")
    cli("buffer prefetch test/m 0")
    gpu = api.GetDevice(name="devices/0").name
    assert cli.json("buffer show test/m --length 4KiB")["advice"] == {
        "readMostly": True,
        "preferredLocation": "host",
        "accessedBy": [gpu],
        "lastPrefetchLocation": gpu,
    }
    shown = [line.split() for line in cli("buffer show test/m").splitlines()]
    assert ["Read", "mostly", "no"] in shown
    assert ["Accessed", "by", "GPU", "0"] in shown
