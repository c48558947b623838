"""`gpukeeper.reserve` in scripts and notebooks."""

import subprocess
import sys

import pytest

from support import GIB, wait_until
from support.job import JOBS, START

pytestmark = pytest.mark.unsanitized


def test_the_lease_lasts_as_long_as_the_process(start_script, api):
    script = start_script()
    script("gpukeeper.reserve('2GiB', gpus=2, limit='none')")
    # This one is younger, so its end shows that the script's TTL has passed too.
    api.lease(GIB, ttl=2)
    wait_until(lambda: len(api.ListLeases().leases) == 2)
    assert {(x.size_bytes, x.limit_bytes) for x in api.ListLeases().leases} == {
        (2 * GIB, 2**64 - 1)
    }
    script.kill()
    wait_until(lambda: not api.ListLeases().leases)


def test_forked_children_share_the_lease_and_grpc_keeps_quiet(start_script, api):
    script = start_script()
    script("gpukeeper.reserve('4GiB'); import multiprocessing, driver")
    script("pool = multiprocessing.get_context('fork').Pool(1, driver.start)")
    assert script("pool.map(driver.fits, [3 << 30, 4 << 30])") == [True, False]
    script("pool.close(); pool.join()")
    assert len(api.ListLeases().leases) == 1


@pytest.mark.parametrize("under_run", [False, True])
def test_spawned_workers_and_a_job_in_a_lease_take_no_other(
    machine, daemon, package, python_site, tmp_path, under_run
):
    (tmp_path / "train.py").write_text(
        "import gpukeeper, multiprocessing, driver\n"
        "gpukeeper.reserve('6GiB', wait='10m')\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1, driver.start) as pool:\n"
        "        print(pool.map(driver.fits, [5 << 30, 6 << 30]))\n"
    )
    variables = [
        f"PYTHONPATH={python_site}:{JOBS}",
        f"GPUKEEPER_SERVER={daemon.socket}",
        "CUDA_VISIBLE_DEVICES=0",
        f"CUDA_INJECTION64_PATH={package.agent}",
    ]
    run = [package.cli, "run", "--memory=6GiB", "--"] if under_run else []
    command = machine.command(*variables, *run, sys.executable, "-B", tmp_path / "train.py")
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.stdout, "takes no other" in done.stderr) == ("[True, False]\n", under_run), (
        done.stderr
    )


def test_a_cell_can_run_again(start_script, api):
    script = start_script()
    cell = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '1,0'; gpukeeper.reserve('{}').names"
    names = script(cell.format("9GiB"))
    assert script(cell.format("2GiB")) == script(cell.format("2GiB")) == names
    assert "OutOfMemory" in script.failure_of("gpukeeper.reserve('20GiB')")
    assert "only the memory and the limit" in script.failure_of("gpukeeper.reserve('2GiB', gpus=2)")
    assert script(f"{START}; fits(GIB), fits(2 * GIB)") == [True, False]
    assert (
        script("gpukeeper.reserve('2 gib').names")
        == names
        == [x.name for x in api.ListLeases().leases]
    )
    assert "restart the kernel. Client().resize" in script.failure_of("gpukeeper.reserve('3GiB')")


def test_it_waits_in_the_queue_and_shows_its_place(start_script, api):
    blocker = api.lease(9 * GIB, 1)
    script = start_script(CUDA_VISIBLE_DEVICES="1")
    script.may_log = True
    assert "OutOfMemory" in script.failure_of("gpukeeper.reserve('4GiB')")
    script.send("gpukeeper.reserve('4GiB', wait='10m').gpus")
    wait_until(lambda: "Waiting, number 1 in the queue" in script.errors())
    api.DeleteLease(name=blocker.name)
    assert script.receive() == [blocker.device.removeprefix("devices/")]


def test_a_confined_script_gets_the_gpu_that_it_knows_as_0(start_script, api):
    script = start_script(GPUKEEPER_SIM_GPUS="2", CUDA_VISIBLE_DEVICES="0")
    assert script("gpukeeper.reserve('2GiB').gpus") == [api.GetDevice(name="devices/2").uuid]
    assert script(f"{START}; fits(GIB)")


def test_in_a_container_it_renews_until_cuda_starts(machine, daemon, package, python_site, api):
    unshare = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this machine allows no pid namespace")
    code = (
        f"import gpukeeper; print(gpukeeper.reserve('2GiB', address='{daemon.socket}'), "
        "flush=True); input()"
    )
    variables = [f"PYTHONPATH={python_site}", f"CUDA_INJECTION64_PATH={package.agent}"]
    command = [*unshare, *machine.command(*variables, sys.executable, "-c", code)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as script:
        assert "2 GiB on GPU-" in script.stdout.readline()
        (lease,) = api.ListLeases().leases
        assert not lease.HasField("holder")
        wait_until(lambda: api.GetLease(name=lease.name).expire_time != lease.expire_time, 60)
        script.communicate("\n")


@pytest.mark.parametrize(
    ("variables", "call", "saying"),
    [
        ({}, "'8G'", "ambiguous"),
        ({}, "8", "Did you mean '8GiB'"),
        ({}, "'1GiB', allow=['sleep']", "'sleep' cannot be allowed"),
        ({}, "'1GiB', wait='10'", "with units"),
        ({}, "'1GiB', wait=True", "is not a duration"),
        ({}, "'1GiB', gpus=[0, 1]", "how many GPUs"),
        ({}, "'1GiB', address='127.0.0.1:1'", "No socket of this node"),
        ({"CUDA_VISIBLE_DEVICES": "7"}, "'1GiB'", "CUDA_VISIBLE_DEVICES has '7'"),
        ({"CUDA_INJECTION64_PATH": "/profiler.so"}, "'1GiB'", "CUDA loads only one"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(start_script, api, variables, call, saying):
    script = start_script(**variables)
    script("import os; before = dict(os.environ)")
    assert saying in script.failure_of(f"gpukeeper.reserve({call})")
    assert script("os.environ == before")
    assert not api.ListLeases().leases
