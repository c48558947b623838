"""The Python client, blocking and with asyncio, as pip installs it."""

import asyncio
import importlib
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import GIB, wait_until
from support.certificates import project
from support.job import START
from support.machine import output_of
from support.secure import SecureDaemon
from support.tools import ROOT, tool

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def gk(python_site):
    sys.path.insert(0, str(python_site))
    importlib.import_module("gpukeeper.aio")
    yield sys.modules["gpukeeper"]
    sys.path.remove(str(python_site))


@pytest.fixture
def client(gk, daemon):
    with gk.Client(daemon.socket) as client:
        yield client


def test_a_lease_renews_itself_serves_a_job_and_ends_with_its_block(client, api, start_job):
    with pytest.raises(KeyError), client.lease("4GiB", among=0, ttl="1s", name="train") as lease:  # noqa: PT012
        api.lease(GIB, 1, ttl=2)
        wait_until(lambda: [x.name for x in client.leases()] == lease.names)
        assert lease.names[0].startswith("leases/train-")
        assert client.devices()[0].memory.available_bytes == 6 * GIB
        job = start_job(**lease.variables)
        assert job("fits(3 * GIB), fits(5 * GIB)") == [True, False]
        assert client.resize(lease, "6GiB")[0].limit_bytes == 6 * GIB
        assert job("fits(5 * GIB)")
        assert lease.resources[0].token not in repr(lease)
        assert "6 GiB" in repr(lease)
        job.kill()
        raise KeyError
    assert (client.leases(), lease.error) == ([], None)


def test_a_job_that_outlives_the_block_keeps_its_lease(client, start_job):
    with client.lease("2GiB", ttl=1) as lease:
        job = start_job(**lease.variables)
    assert job("fits(GIB), fits(2 * GIB)") == [True, False]
    job.kill()
    wait_until(lambda: not client.leases())


def test_a_child_that_was_forked_under_an_open_client_is_told_so(start_script):
    script = start_script()
    script.may_log = True
    script("import os; client = gpukeeper.Client(); client.node().version")
    child = (
        "try: gpukeeper.Client().node()\n  except gpukeeper.Error as error: "
        "os._exit(len(error.reason))"
    )
    assert script(
        f"if not (pid := os.fork()):\n  {child}\n  os._exit(0)\nos.waitpid(pid, 0)[1] >> 8"
    ) == len("FORKED")
    assert script("client.node().simulated")


def test_a_lost_lease_says_so(gk, client, api):
    with client.lease("1GiB", ttl=1) as lease:
        api.DeleteLease(name=lease.names[0])
        assert isinstance(wait_until(lambda: lease.error), gk.NotFound)


@pytest.mark.parametrize("wait", [0, "300ms"])
def test_a_refusal_carries_its_reason_and_shortfall(gk, client, api, wait):
    api.lease(7 * GIB)
    with pytest.raises(gk.OutOfMemory) as caught, client.lease("4GiB", among=[0], wait=wait):
        pass
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.available_bytes, error.shortfall_bytes) == (
        "OUT_OF_MEMORY",
        3 * GIB,
        GIB,
    )
    assert not client.queue()


def test_other_errors_have_their_types(gk, client, daemon, new_folder):
    with gk.Client(daemon.address) as viewer, pytest.raises(gk.PermissionDenied) as denied:
        viewer.reclaim(gpu=0)
    assert denied.value.reason == "ROLE_REQUIRED"
    with pytest.raises(gk.NotFound, match="No process"):
        client.suspend(2**22 - 1)
    with pytest.raises(gk.InvalidArgument, match="priority"), client.lease("1GiB", priority=9999):
        pass
    with pytest.raises(gk.Unavailable, match="Check that gpukeeperd is running") as away:
        gk.Client(new_folder() / "api.sock", timeout=0.5).devices()
    assert away.value.reason == "CANNOT_CONNECT"


def test_a_queued_lease_outlasts_a_restart_and_is_granted(client, daemon, start_daemon, machine):
    blocker = daemon.admin.lease(8 * GIB)
    places = []

    def wait_for_room():
        with client.lease("4GiB", among="0", wait="1m", on_wait=places.append) as lease:
            return lease.variables

    with ThreadPoolExecutor() as threads:
        granted = threads.submit(wait_for_room)
        wait_until(lambda: places)
        assert [x.queue_place.position for x in client.queue()] == [places[0].position] == [1]
        daemon.kill()
        start_daemon(machine, folder=daemon.folder).once_ready().admin.DeleteLease(
            name=blocker.name
        )
        variables = granted.result(60)
    assert (len(variables["GPUKEEPER_LEASE"]), variables["CUDA_VISIBLE_DEVICES"]) == (
        32,
        blocker.device[8:],
    )


def test_ctrl_c_leaves_the_queue(api, start_script):
    api.lease(8 * GIB)
    script = start_script()
    # A shell starts its background jobs with this signal ignored.
    script("import signal; _ = signal.signal(signal.SIGINT, signal.default_int_handler)")
    script.send(
        "try: gpukeeper.Client().lease('4GiB', among=0, wait='1h').__enter__()\n"
        "except KeyboardInterrupt: pass"
    )
    wait_until(api.queue)
    os.kill(script.pid, signal.SIGINT)
    script.receive()
    assert not api.queue()


def test_reclaim_suspend_and_resume(client, start_job):
    job = start_job(
        f"{START}; data = filled(GIB); cache(2 * GIB)", GPUKEEPER_ALLOW="reclaim,suspend"
    )
    wait_until(lambda: [x.reclaimable_bytes for x in client.processes(0)] == [2 * GIB])
    assert client.reclaim(gpu=0, dry_run=True).released_bytes == 2 * GIB
    assert client.reclaim(job.pid).released_bytes == 2 * GIB
    assert client.suspend(job.pid, max_duration="1h").moved_bytes > GIB
    assert client.resume(job.pid).state == 1
    assert job("holds(data)")


def test_watches_outlast_a_restart_and_a_daemon_that_stands_still(
    client, daemon, start_daemon, machine, caplog
):
    devices, events = client.watch_devices(), client.watch_events("lease-changed", cursor="")
    assert next(devices)[0].memory.available_bytes == 10 * GIB
    first = daemon.admin.lease(GIB)
    assert next(events).lease.name == first.name
    daemon.kill()
    daemon = start_daemon(machine, folder=daemon.folder).once_ready()
    second = daemon.admin.lease(2 * GIB)
    assert next(events).lease.name == second.name
    assert any(now[0].memory.available_bytes == 7 * GIB for now in devices)

    def wake_when_missed():
        wait_until(lambda: "interrupted" in caplog.text)
        daemon.process.send_signal(signal.SIGCONT)
        daemon.admin.lease(GIB)

    caplog.clear()
    daemon.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        waking = threads.submit(wake_when_missed)
        waking.add_done_callback(lambda _: daemon.process.send_signal(signal.SIGCONT))
        assert any(now[0].memory.available_bytes == 6 * GIB for now in devices)
        waking.result()


def test_mutual_tls_follows_a_changed_folder(gk, start_daemon, machine, new_folder):
    secure = SecureDaemon(lambda *flags: start_daemon(machine, *flags).once_ready(), new_folder())
    folder = project(new_folder(), secure.files("viewer.test"))
    with gk.Client(secure.daemon.tls_address, tls_dir=folder) as client:
        with pytest.raises(gk.PermissionDenied), client.lease("1GiB"):
            pass
        project(folder, secure.files("scheduler.test"))
        with client.lease("1GiB") as lease:
            assert lease.resources[0].owner == "scheduler.test"
    with pytest.raises(gk.InvalidArgument, match="A TLS folder holds"):
        gk.Client(secure.daemon.tls_address, tls_dir=new_folder())


def test_a_fleet_shows_where_it_fits_and_who_is_away(
    gk, daemon, start_daemon, simulate, new_folder
):
    large = start_daemon(simulate("--gpus=1", "--memory=40GiB"), "--node_name=large").once_ready()
    addresses = f"{daemon.socket}, {large.address}\n{new_folder()}/api.sock"

    async def read_async():
        async with gk.aio.Fleet(addresses) as fleet:
            return await fleet.nodes()

    with gk.Fleet(addresses) as fleet:
        for nodes in (fleet.nodes(), asyncio.run(read_async())):
            assert [node.name for node in nodes if node.fits("20GiB")] == ["large"]
            assert [node.fits("8GiB", gpus=2) for node in nodes] == [True, False, False]
            assert [type(node.error) for node in nodes] == [type(None), type(None), gk.Unavailable]
        with fleet.nodes()[0].client.lease("1GiB") as lease:
            assert lease.names == [x.name for x in daemon.admin.ListLeases().leases]


def test_asyncio_renews_watches_and_leaves_the_queue_when_cancelled(gk, daemon, api):
    async def main():
        async with (
            gk.aio.Client(daemon.socket) as client,
            client.lease("8GiB", among=0, ttl=1) as held,
        ):
            is_queued = asyncio.Event()

            async def wait_for_room():
                async with client.lease(
                    "4GiB", among=0, wait="1h", on_wait=lambda _: is_queued.set()
                ) as lease:
                    return lease

            waiting = asyncio.create_task(wait_for_room())
            await is_queued.wait()
            waiting.cancel()
            await asyncio.wait([waiting])
            assert not await client.queue()
            marker = api.lease(GIB, 1, ttl=2)
            async for event in client.watch_events("LEASE_CHANGED", cursor=""):
                if (event.lease.name, event.lease.state) == (marker.name, marker.ENDED):
                    break
            assert [x.name for x in await client.leases()] == held.names
            waiting = asyncio.create_task(wait_for_room())
            await client.resize(held, "2GiB")
            assert (await waiting).gpus == held.gpus

    asyncio.run(main())
    assert not api.ListLeases().leases


def test_the_blocking_client_works_inside_an_event_loop_as_in_a_notebook(client):
    async def cell():
        with client.lease("1GiB"):
            return len(next(client.watch_devices())), len(client.leases())

    assert asyncio.run(cell()) == (len(client.devices()), 1)


def test_the_generated_stubs_work_on_its_channel(gk, client):
    from gpukeeper.v1 import device_service_pb2, device_service_pb2_grpc

    stub = device_service_pb2_grpc.DeviceServiceStub(client.channel)
    assert (
        stub.GetMemoryInfo(device_service_pb2.GetMemoryInfoRequest(name="devices/0")).free_bytes
        == 10 * GIB
    )


SIZES = [
    "8GiB",
    " 1.5 gib\r\n",
    "512Mi",
    "2GB",
    "1073741824",
    ".5GiB",
    "8G",
    "1,5GiB",
    "24000",
    "-1GiB",
    "8 GiBs",
    "1e9",
]


@pytest.mark.parametrize("text", SIZES)
def test_a_size_means_what_it_does_on_the_command_line(gk, client, cli, text):
    done = cli.run("lease create --json", f"--memory={text}")
    if done.returncode != 0:
        with pytest.raises(gk.InvalidArgument), client.lease(text):
            pass
        return
    with client.lease(text):
        first, second = client.leases()
        assert first.size_bytes == second.size_bytes


def test_the_sample_scheduler_runs_what_does_not_fit_in_turn(
    package, python_site, simulate, start_daemon, tmp_path
):
    machine = simulate("--gpus=1", "--memory=10GiB")
    daemon = start_daemon(machine).once_ready()
    job = f"{sys.executable} -c '{START}; assert fits(5 << 30) and not fits(7 << 30)'"
    (tmp_path / "jobs").write_text(
        f"\ufeff# jobs\r\n6GiB 0 {job}\r\n\r\n6GiB 1 {job}\r\n6G 0 true\r\n"
    )
    variables = [
        f"PYTHONPATH={python_site}:{ROOT}/tests/jobs",
        f"GPUKEEPER_SERVER={daemon.socket}",
        f"PATH={package.root}/bin:{os.environ['PATH']}",
    ]
    sample = package.root / "share/gpukeeper/python/scheduler.py"
    done = subprocess.run(
        machine.command(*variables, sys.executable, "-B", sample, tmp_path / "jobs"),
        capture_output=True,
        text=True,
        timeout=100,
    )
    counts = [
        done.stdout.count(text) for text in ("in the queue", "has ended with 0", "is ambiguous")
    ]
    assert (done.returncode, counts, done.stderr) == (1, [1, 2, 1], ""), done.stdout
    assert not daemon.admin.ListLeases().leases


def test_it_installs_from_a_git_url(tmp_path, daemon):
    files = "git ls-files -z --cached --others --exclude-standard client/python proto common"
    (tmp_path / "git").mkdir()
    copy = f"{files} | tar --null --ignore-failed-read -cT - | tar -xC {tmp_path}/git"
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example commit -qm a"
    output_of(["bash", "-c", f"{copy} && cd {tmp_path}/git && {commit}"], cwd=ROOT)
    output_of(
        [sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "venv"]
    )
    python = tmp_path / "venv/bin/python"
    # With no index, pip fails unless this environment's libraries meet the package's needs.
    url = f"git+file://{tmp_path}/git#subdirectory=client/python"
    output_of(
        [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", url], cwd=tmp_path
    )
    code = f"import gpukeeper; print(gpukeeper.Client('{daemon.socket}').node().simulated)"
    assert output_of([python, "-c", code], cwd=tmp_path) == "True\n"


def test_a_type_checker_knows_its_types(python_site, tmp_path):
    (tmp_path / "use.py").write_text(
        "import gpukeeper\n"
        "with gpukeeper.Client().lease('8GiB', wait='10m') as lease:\n"
        "    reveal_type(lease.gpus)\n"
        "reveal_type(gpukeeper.Client().devices()[0].memory.available_bytes)\n"
        "gpukeeper.Client().lease('8GiB', gpus='2')\n"
    )
    command = [tool("lint", "mypy"), "--cache-dir=/dev/null", "use.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": python_site}, capture_output=True, text=True
    )
    notes = [
        line.split(": ", 2)[2].replace("builtins.", "") for line in done.stdout.splitlines()[:-1]
    ]
    assert notes[:2] == ['Revealed type is "list[str]"', 'Revealed type is "int"']
    assert ['Argument "gpus"' in note for note in notes[2:]] == [True]
