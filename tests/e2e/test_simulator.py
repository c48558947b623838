import subprocess

import pytest

from support import GIB, wait_until

CONTEXT_BYTES = 552402944


def failure_of(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert done.returncode > 0
    return done.stderr


def test_memory_is_shared_between_processes_and_freed_with_them(machine, package):
    workload = machine.command_by_run(package.simulator, "workload", "--live=6GiB")
    with subprocess.Popen(workload, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline()
            assert [gpu.used_bytes for gpu in machine.gpus()] == [0, 0, 6 * GIB + CONTEXT_BYTES]
            assert "CUDA_ERROR_OUT_OF_MEMORY" in failure_of(workload)
        finally:
            job.kill()
    assert [gpu.free_bytes for gpu in machine.gpus()] == [10 * GIB] * 3


def test_an_exclusive_gpu_takes_one_process(machine, package):
    machine.fault("all", "exclusive")
    with machine.workload():
        assert "DEVICE_UNAVAILABLE" in failure_of(
            machine.command_by_run(package.simulator, "workload")
        )


def test_cuda_visible_devices_selects_by_number_or_uuid(machine, monkeypatch):
    for selection, gpu in (("2,0", 0), (machine.gpus()[1].uuid[:12], 1)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
        with machine.workload():
            assert machine.used_bytes(gpu) > GIB


def test_a_hang_blocks_a_running_program_until_it_is_cleared(machine):
    with machine.workload() as job:
        machine.fault("all", "hang")
        job.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.3)
        machine.fault("all", "none")
        wait_until(lambda: job.poll() is not None)


def test_run_passes_on_arguments_and_the_exit_code(machine):
    command = machine.command_by_run("sh", "-c", 'echo "$1"; exit 7', "sh", "--help me")
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "--help me\n")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("create NODE", "already holds a node"),
        ("create EMPTY --gpus=0", "--gpus"),
        ("create EMPTY --memory=8G", "ambiguous"),
        ("create EMPTY --memory=80", "unit"),
        ("create EMPTY --driver=1", "535"),
        ("run EMPTY -- true", "gpukeeper-sim create"),
        ("run NODE -- absent-program", "absent-program"),
        ("fault NODE 3 lost", "0 to 2"),
        ("fault NODE 0 melted", "hang"),
        ("fault NODE 0 mismatch", "'all'"),
    ],
)
def test_bad_input(machine, package, new_folder, words, saying):
    folders, before = {"NODE": machine.folder, "EMPTY": new_folder()}, machine.status()
    assert saying in failure_of([package.simulator, *(folders.get(w, w) for w in words.split())])
    assert machine.status() == before
    assert not any(folders["EMPTY"].iterdir())


def test_a_damaged_node_is_refused(machine):
    (machine.folder / "node.state").write_text("junk")
    assert "damaged" in failure_of(machine.command_by_run("true"))
