import re
import signal
import subprocess

import pytest

from support import GIB, wait_until
from support.daemon import children_of, is_running
from support.machine import output_of


@pytest.fixture
def machine(simulate):
    return simulate("--gpus=1", "--memory=20GiB")


@pytest.fixture
def folder(new_folder):
    return new_folder()


@pytest.fixture
def bench(machine, package, folder):
    program = package.root / "bin/gpukeeper-bench"
    return lambda *words: machine.command(program, f"--dir={folder}", *words)


def test_every_figure_is_measured_and_nothing_is_left(bench, machine, folder):
    text = output_of(bench("--quick", "--processes=1"))
    assert len(re.findall(r" (met|MISSED)$", text, re.M)) == 31
    assert text.count("skipped: PyTorch") == 2
    assert (machine.used_bytes(), list(folder.iterdir())) == (0, [])


def test_a_gpu_in_use_is_left_alone(bench, machine):
    with machine.workload("--live=1MiB") as job:
        done = subprocess.run(bench(), capture_output=True, text=True, timeout=20)
    assert (done.returncode, f"Process {job.pid} is using GPU 0" in done.stderr) == (1, True)


def test_held_memory_and_suspended_jobs_are_left_alone(bench, api, start_job):
    def refusal():
        done = subprocess.run(bench(), capture_output=True, text=True, timeout=20)
        assert done.returncode == 1
        return done.stderr

    lease = api.lease(GIB)
    assert "1 GiB in use" in refusal()
    api.DeleteLease(name=lease.name)
    job = start_job(GPUKEEPER_ALLOW="suspend")
    api.suspend(job)
    assert f"Process {job.pid} is suspended" in refusal()
    api.ResumeProcess(name=job.name)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_its_daemon_and_job_end_with_it(bench, machine, ending):
    with subprocess.Popen(bench("watch"), stdout=subprocess.DEVNULL) as running:
        wait_until(machine.context_pids)
        children = children_of(running.pid)
        running.send_signal(ending)
    assert len(children) == 2
    wait_until(lambda: not any(map(is_running, children)))
