"""Runs each case of the core library's contract, core_*_test.cc, in a process of its own."""

import re
from pathlib import Path

import pytest

from support.machine import output_of

CASES = [
    f"{suite}.{name}"
    for source in sorted(Path(__file__).parent.glob("core_*_test.cc"))
    for suite, name in re.findall(r"^TEST(?:_F)?\((\w+), (\w+)\)", source.read_text(), re.M)
]


@pytest.mark.parametrize("case", CASES)
def test_core(machine, package, case):
    output = output_of(machine.command(package.core_contract, f"--gtest_filter={case}"))
    if skipped := re.search(r"Skipped\n(.*)", output):
        pytest.skip(skipped[1])
    assert "[  PASSED  ] 1 test." in output
