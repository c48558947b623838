import pytest


@pytest.fixture
def machine(simulate):
    """A node for each test, since these tests break it. CUDA numbers its GPUs backwards."""
    return simulate("--gpus=3", "--memory=10GiB", "--reverse-cuda-order")
