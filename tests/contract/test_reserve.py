"""`gpukeeper.reserve` against the driver. It caps a script, if CUDA has not started."""

import importlib.util

import pytest

from support import GIB, wait_until
from support.job import START

pytestmark = pytest.mark.unsanitized


def test_it_caps_a_script_that_has_loaded_the_driver(start_script, api):
    script = start_script()
    script("from driver import *; gpukeeper.reserve('4GiB', allow=['reclaim'])")
    assert script(f"{START}; fits(3 * GIB), fits(4 * GIB)") == [True, False]
    (lease,) = api.ListLeases().leases
    assert (lease.size_bytes, lease.unenforced_reason, len(lease.processes)) == (4 * GIB, "", 1)
    assert wait_until(lambda: api.GetProcess(name=script.name).agent.allowed) == ["reclaim"]


def test_it_says_why_once_cuda_has_started(start_script, api):
    script = start_script()
    script(START)
    assert "CudaAlreadyStarted: CUDA has already started" in script.failure_of(
        "gpukeeper.reserve('4GiB')"
    )
    assert not api.ListLeases().leases


def test_it_caps_pytorch(start_script, machine, api):
    if machine.simulated:
        pytest.skip("the CUDA runtime does not run on the simulator")
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    script = start_script()
    script.may_log = True
    script(
        "import torch; gpukeeper.reserve('8GiB'); kept = torch.ones(6 << 30, dtype=torch.uint8, "
        "device='cuda')"
    )
    assert "OutOfMemoryError" in script.failure_of(
        "torch.ones(3 << 30, dtype=torch.uint8, device='cuda')"
    )
    assert script("torch.cuda.mem_get_info()[1], int(kept[-1])") == [8 * GIB, 1]
    assert script("sum(len(x) for x in torch.utils.data.DataLoader(range(8), num_workers=2))") == 8
    assert api.ListLeases().leases[0].unenforced_reason == ""
