import subprocess

import pytest

from support.machine import output_of


@pytest.fixture
def refusal(machine, package, new_folder):
    """What a daemon says when it will not start."""

    def run(*flags):
        defaults = ["--listen=127.0.0.1:0", f"--runtime_dir={new_folder()}"]
        command = machine.command(package.daemon, *defaults, *flags)
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
        assert done.returncode == 1
        return done.stderr

    return run


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("--listen=9470", "HOST:PORT"),
        ("--listen=0.0.0.0:0", "loopback"),
        ("--runtime_dir=", "--runtime_dir"),
        ("--runtime_dir=/dev/null/folder", "Could not create"),
        ("--runtime_dir=/tmp/" + "x" * 120, "under 108 bytes"),
        ("--context_idle_timeout=0", "from 1s"),
        ("--context_idle_timeout=inf", "from 1s"),
        ("--max_contexts_per_device=-1", "max_contexts_per_device"),
        ("--unknown", "unknown"),
        ("serve", "Unexpected argument"),
    ],
)
def test_a_bad_flag_is_refused(refusal, flag, saying):
    assert saying in refusal(flag)


def test_a_folder_that_others_can_change_is_refused(refusal, new_folder):
    folder = new_folder()
    folder.chmod(0o777)
    assert "no other" in refusal(f"--runtime_dir={folder}")


def test_a_second_daemon_takes_nothing_from_the_first(refusal, daemon, context):
    assert "Another gpukeeperd" in refusal(f"--runtime_dir={daemon.folder}")
    assert "--listen" in refusal(f"--listen={daemon.address}")
    assert daemon.admin.state(context) == daemon.viewer.state(context) == "READY"


def test_flags_set_the_defaults_for_contexts(start_daemon, machine):
    api = start_daemon(machine, "--context_idle_timeout=90s", "--minloglevel=0").admin
    assert api.CreateContext(parent="devices/0").idle_timeout.seconds == 90


def test_version(package, api):
    assert output_of([package.daemon, "--version"]) == f"gpukeeperd {api.GetNode().version}\n"
