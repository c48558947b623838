"""Programs with 1 GiB live, whose fill() leaves 8 GiB cached."""

TORCH = """
import torch
live = torch.full((GIB,), 7, dtype=torch.uint8, device="cuda")
def fill():
    torch.empty(8 * GIB, dtype=torch.uint8, device="cuda")
"""
CUPY = """
import cupy
live = cupy.full(GIB, 7, "uint8")
def fill():
    cupy.empty(8 * GIB, "uint8")
"""
JAX = """
import jax.numpy as jnp
live = jnp.full(GIB, 7, "uint8").block_until_ready()
def fill():
    jnp.zeros(2 * GIB, "float32").block_until_ready().delete()
"""
ALLOCATORS = {
    "native": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}
JAX_ASYNC = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# The module, the program, its variables, and the source that has the cache.
CASES = {
    "torch-native": ("torch", TORCH, ALLOCATORS["native"], "PYTORCH"),
    "torch-cudaMallocAsync": ("torch", TORCH, ALLOCATORS["cudaMallocAsync"], "POOL"),
    "cupy": ("cupy", CUPY, {}, "CUPY"),
    "jax": ("jax", JAX, JAX_ASYNC, "POOL"),
}
