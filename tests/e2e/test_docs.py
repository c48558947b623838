"""Runs the commands of the README and the docs, against a daemon that ./run started."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import wait_until
from support.machine import output_of

pytestmark = [pytest.mark.unsanitized, pytest.mark.long_file]

ROOT = Path(__file__).parents[2]
# A comment before a block says why it is not run here.
BLOCK = re.compile(r"(<!-- not run: [^\n]* -->\n)?```(sh|python)\n(.*?)```", re.S)

# Each page that has commands, and some of what they print.
PAGES = {
    "README.md": ['"free_bytes"', '"state": "HELD"', '"released_bytes": "8589934592"'],
    "docs/cli.md": ["Last prefetched to", '"freeBytes"'],
    "docs/client.md": ["came back intact", "[  PASSED  ] 1 test."],
    "docs/fleet.md": ["AVAILABLE", " now"],
    "docs/health.md": ["passed", "fan is loud"],
    "docs/leases.md": ["Leased 8 GiB on GPU", "Deleted lease train."],
    "docs/many-models.md": ["asleep", "by being suspended"],
    "docs/suspending.md": ["suspended"],
    "docs/monitoring.md": ["gpukeeper_device_memory_free_bytes{", "process-started"],
    "docs/security.md": ['"identity":"ann.ops.example","role":"admin"'],
    "docs/shared-machine.md": ["Python 3", "Nobody is waiting."],
    "docs/simulator.md": ['"fault": "lost"'],
    "docs/workloads.md": ["Would release at most 8 GiB", "Released 8 GiB"],
    "docs/own-scheduler.md": ["bytes available", "GPU-"],
    "docs/python.md": ["8 GiB on GPU-"],
}


def commands_of(page):
    return "".join(
        script if language == "sh" else f"python - <<'END'\n{script}END\n"
        for excuse, language, script in BLOCK.findall(page.read_text())
        if not excuse
    )


def toolchain_compiler():
    return output_of([ROOT / "tools/prefix", "build"]).strip() + "/bin/x86_64-conda-linux-gnu-g++"


class Shell:
    """A reader's terminal, with this test's own folder and port in place of the usual ones."""

    def __init__(self, folder, log):
        self.folder, self.log = folder, log
        self._address = re.search(r"for viewers on (\S+)", log)[1]
        self._http_address = re.search(r"and probes on (\S+)", log)[1]

    def paste(self, script, cwd=ROOT):
        script = script.replace("/tmp/gpukeeper-$UID", "$GPUKEEPER_RUNTIME_DIR")
        script = re.sub(r"/tmp/(?!gk-)", f"{self.folder}/", script)
        script = script.replace("127.0.0.1:9470", self._address).replace(":9480", ":0")
        script = script.replace("127.0.0.1:9471", self._http_address).replace(":9481", ":0")
        package = ROOT / "dist/gpukeeper"
        path = f"{package}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = {**os.environ, "PATH": path, "GPUKEEPER": package, "CMAKE_GENERATOR": "Ninja"}
        if not shutil.which("c++"):
            variables["CXX"] = toolchain_compiler()
        return output_of(
            ["bash", "-eo", "pipefail", "-c", script], cwd=cwd, env=variables, timeout=900
        )


@pytest.fixture
def shell(new_folder, monkeypatch, python_site):
    monkeypatch.setenv("PYTHONPATH", str(python_site))
    folder = new_folder()
    monkeypatch.setenv("GPUKEEPER_RUNTIME_DIR", str(folder))
    monkeypatch.delenv("GPUKEEPER_SERVER", raising=False)
    log = folder / "output"
    with log.open("w") as file:
        command = ["./run", "--simulate", "--listen=127.0.0.1:0", "--http_listen=127.0.0.1:0"]
        process = subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file)
    try:
        wait_until(lambda: " list\n" in log.read_text() or process.poll() is not None, 100)
        wait_until(lambda: "is ready" in log.read_text())
        shell = Shell(folder, log.read_text())
        # The sample job may have started before the daemon listened.
        wait_until(lambda: " yes " in shell.paste("gpukeeper processes"))
        yield shell
    finally:
        process.terminate()
        process.wait(20)
    assert "Stopped." in log.read_text()
    assert not Path(re.search(r"GPUs in (\S+),", log.read_text())[1]).exists()


@pytest.fixture
def checkout(shell):
    """A git repository of the working tree as it is, to build the quickstart from."""
    copy = shell.folder / "checkout"
    copy.mkdir()
    files = "git ls-files -z --cached --others --exclude-standard"
    shell.paste(f"{files} | tar --null --ignore-failed-read -cT - | tar -xC {copy}")
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm test"
    shell.paste(f"git init -q && git add . && {commit}", copy)
    yield copy
    for workspace in shell.folder.glob("*/bazel-out"):
        output_of([ROOT / "tools/bazel", "clean", "--expunge"], cwd=workspace.parent)


def test_every_page_with_commands_is_run():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert {str(page.relative_to(ROOT)) for page in pages if commands_of(page)} == PAGES.keys()


@pytest.mark.timeout(1000)
@pytest.mark.parametrize(("page", "expected"), PAGES.items(), ids=PAGES)
def test_a_page_works_as_pasted(shell, request, page, expected):
    cwd = request.getfixturevalue("checkout") if page == "docs/client.md" else ROOT
    output = shell.paste(
        commands_of(ROOT / page), cwd if page in ("README.md", "docs/client.md") else shell.folder
    )
    for text in expected:
        # The quickstart is built twice, with CMake and with Bazel.
        assert output.count(text) >= (2 if page == "docs/client.md" else 1), output


@pytest.mark.parametrize("page", ["client.md", "workloads.md"])
def test_a_pages_sample_compiles(package, page):
    sample = "".join(re.findall(r"```cpp\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S))
    assert sample
    flags = ["-std=c++17", "-fsyntax-only", f"-I{package.root}/include", "-xc++", "-"]
    output_of([toolchain_compiler(), *flags], input=sample)


def test_the_readmes_addresses_are_the_defaults(package):
    usage = subprocess.run([package.daemon, "--help"], capture_output=True, text=True).stdout
    assert 'default: "127.0.0.1:9470"' in " ".join(usage.split())
    assert 'default: "127.0.0.1:9471"' in " ".join(usage.split())
    assert "GPUKEEPER_RUNTIME_DIR:-/tmp/gpukeeper-$UID}" in (ROOT / "run").read_text()


def test_the_calls_that_run_prints_work(shell):
    calls = [line for line in shell.log.splitlines() if line.startswith(("tools/", "dist/"))]
    results = [shell.paste(call) for call in calls]
    assert "9.546 GiB" in results[0]
    assert int(json.loads(results[4])["used_bytes"]) > 9 * 2**30
    assert "gpukeeper.v1.BufferService" in results[-1]


def test_reflection_describes_health_and_error_details(shell):
    grpcurl = "tools/grpcurl -plaintext 127.0.0.1:9470"
    assert '"SERVING"' in shell.paste(f"{grpcurl} grpc.health.v1.Health/Check")
    denial = shell.paste(f"! {grpcurl} gpukeeper.v1.PoolService/TrimPool 2>&1")
    assert '"reason": "ROLE_REQUIRED"' in denial


def test_the_reference_is_up_to_date(package):
    descriptors = package.root / "share/gpukeeper/gpukeeper.binpb"
    fresh = output_of([sys.executable, ROOT / "tools/api_reference.py", descriptors])
    assert (ROOT / "docs/reference.md").read_text() == fresh, "run tools/update_reference"


def test_every_link_leads_somewhere():
    def anchors_of(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors_of(target), (page.name, path, anchor)
