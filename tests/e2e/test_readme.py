"""Runs ./run, then the README's grpcurl lines and those that ./run prints."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support import wait_until
from support.machine import output_of

ROOT = Path(__file__).parents[2]


@pytest.fixture
def served(package, new_folder):
    """Its output, and a function that runs a pasted line against it."""
    if package.sanitized:
        pytest.skip("./run builds without sanitizers")
    folder = new_folder()
    log = folder / "output"
    command = ["./run", "--simulate", "--listen=127.0.0.1:0", f"--runtime_dir={folder}"]
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file)
    try:
        wait_until(lambda: " list\n" in log.read_text() or process.poll() is not None, 100)
        wait_until(lambda: "is ready" in log.read_text())
        address = re.search(r"for viewers on (\S+)", log.read_text())[1]

        def paste(script):
            script = script.replace("/tmp/gpukeeper-$UID", str(folder))
            return output_of(["bash", "-ec", script.replace("127.0.0.1:9470", address)], cwd=ROOT)

        yield log.read_text(), paste
    finally:
        process.terminate()
        process.wait(20)
    assert "Stopped." in log.read_text()
    assert not Path(re.search(r"GPUs in (\S+),", log.read_text())[1]).exists()


def test_the_readme_works_as_pasted(served):
    _, paste = served
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    output = paste("".join(block for block in blocks if "tools/grpcurl" in block))
    assert '"free_bytes"' in output
    assert '"released_bytes": "536870912"' in output


def test_the_readmes_addresses_are_the_defaults(package):
    usage = subprocess.run([package.daemon, "--help"], capture_output=True, text=True).stdout
    assert 'default: "127.0.0.1:9470"' in " ".join(usage.split())
    assert '"--runtime_dir=/tmp/gpukeeper-$UID"' in (ROOT / "run").read_text()


def test_the_calls_that_run_prints_work(served):
    output, paste = served
    calls = [line for line in output.splitlines() if line.startswith("tools/grpcurl")]
    results = [paste(call) for call in calls]
    assert int(json.loads(results[1])["used_bytes"]) > 9 * 2**30
    assert "gpukeeper.v1.BufferService" in results[-1]


def test_reflection_describes_health_and_error_details(served):
    _, paste = served
    grpcurl = "tools/grpcurl -plaintext 127.0.0.1:9470"
    assert "SERVING" in paste(f"{grpcurl} grpc.health.v1.Health/Check")
    denial = paste(f"! {grpcurl} gpukeeper.v1.PoolService/TrimPool 2>&1")
    assert '"reason": "ROLE_REQUIRED"' in denial
