"""Takes the agent's hooks out of the driver and puts them back, to time one process both ways."""

import ctypes
from pathlib import Path


def mappings(library, permission):
    for line in Path("/proc/self/maps").read_text().splitlines():
        if library in line and permission in line.split()[1]:
            yield range(*(int(bound, 16) for bound in line.split()[0].split("-")))


class Hooks:
    """Starts the agent in a process that has already used CUDA without it."""

    def __init__(self, agent):
        tables = [
            (ctypes.c_uint64 * (len(part) // 8)).from_address(part.start)
            for part in mappings("libcuda.so", "w")
        ]
        before = [list(table) for table in tables]
        ctypes.CDLL(agent).InitializeInjection()
        (code,) = mappings("libgpukeeper_agent", "x")
        self.entries = [
            (table, index, {False: old[index], True: value})
            for table, old in zip(tables, before, strict=True)
            for index, value in enumerate(table)
            if value in code
        ]

    def switch(self, on):
        for table, index, values in self.entries:
            table[index] = values[on]
