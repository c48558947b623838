import subprocess

import pytest

from support.daemon import private_flags
from support.machine import output_of


@pytest.fixture
def refusal(machine, package, new_folder):
    """What a daemon says when it will not start."""

    def run(*flags):
        command = machine.command(package.daemon, *private_flags(new_folder()), *flags)
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
        assert done.returncode == 1
        return done.stderr

    return run


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("--listen=9470", "HOST:PORT"),
        ("--listen=0.0.0.0:0", "loopback"),
        ("--http_listen=9471", "--http_listen must be HOST:PORT"),
        ("--http_listen=0.0.0.0:0", "loopback"),
        ("--listen=:0", "--insecure_plaintext_grpc"),
        ("--tls_dir=/nowhere", "--policy"),
        ("--policy=/nowhere", "--tls_dir"),
        ("--max_connection_age=0", "from 1s"),
        ("--state_dir=", "--state_dir"),
        ("--state_dir=/dev/null/folder", "--state_dir"),
        ("--node_name=a\nb", "--node_name"),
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
    assert "own --state_dir" in refusal(f"--state_dir={daemon.folder}/state")
    assert "--http_listen" in refusal(f"--http_listen={daemon.http_address}")
    assert daemon.admin.state(context) == daemon.viewer.state(context) == "READY"


def test_flags_set_the_defaults_for_contexts(start_daemon, machine):
    api = start_daemon(machine, "--context_idle_timeout=90s", "--minloglevel=0").admin
    assert api.CreateContext(parent="devices/0").idle_timeout.seconds == 90


def test_version(package, api):
    assert output_of([package.daemon, "--version"]) == f"gpukeeperd {api.GetNode().version}\n"


def test_the_kubernetes_name_comes_from_a_flag_or_the_environment(
    start_daemon, machine, monkeypatch
):
    monkeypatch.setenv("NODE_NAME", "gpu-7")
    assert start_daemon(machine).admin.GetNode().kubernetes_name == "gpu-7"
    assert start_daemon(machine, "--node_name=gpu-8").admin.GetNode().kubernetes_name == "gpu-8"


def test_bad_certificates_or_a_bad_policy_are_refused(refusal, secure):
    flags = secure.flags
    assert "/nowhere/tls.crt" in refusal(*flags, "--tls_dir=/nowhere")
    assert "must be a file" in refusal(*flags, "--policy=/dev/zero")
    secure.policy.write_text("viewer a.test\nroot b.test\n")
    assert "Line 2: 'root'" in refusal(*flags)


def test_asking_for_help_is_no_failure(package):
    assert "--state_dir" in output_of([package.daemon, "--help"])
    assert "--fleet" in output_of([package.extender, "--help"])
