"""Podman with runc, kept to one folder."""

import os

from support.tools import tool


def podman_run(folder, cdi_dir):
    """The start of a command that runs a container with no network."""
    programs = tool("image", "podman").parent
    (folder / "containers.conf").write_text(
        f'[engine]\nhelper_binaries_dir = ["{programs.parent}/lib/podman"]\nlock_type = "file"\n'
        "[containers]\ndefault_ulimits = []\n"
    )
    return [
        "env",
        f"PATH={programs}:{os.environ['PATH']}",
        f"CONTAINERS_CONF={folder}/containers.conf",
        "podman",
        f"--root={folder}/store",
        f"--runroot={folder}/run",
        f"--tmpdir={folder}/tmp",
        f"--network-config-dir={folder}/network",
        f"--conmon={programs}/conmon",
        f"--runtime={programs}/runc",
        f"--cdi-spec-dir={cdi_dir}",
        "--storage-driver=vfs",
        "--cgroup-manager=cgroupfs",
        "--events-backend=none",
        "run",
        "--rm",
        "--network=none",
        "--cgroups=no-conmon",
        "--log-driver=none",
        "--cap-drop=all",
    ]
