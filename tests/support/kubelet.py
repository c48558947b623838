"""Runs pods with bubblewrap, as a kubelet and NVIDIA's container runtime would."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from support.certificates import project
from support.machine import output_of
from support.tools import tool


class Image:
    """An archive from deploy/image/build, unpacked."""

    def __init__(self, archive, root):
        self.root = root
        with tarfile.open(archive) as files:
            (manifest,) = json.load(files.extractfile("manifest.json"))
            self.config = json.load(files.extractfile(manifest["Config"]))["config"]
            for layer in manifest["Layers"]:
                with tarfile.open(fileobj=files.extractfile(layer)) as contents:
                    contents.extractall(root, filter="tar")


def files_of(source):
    """A Secret's or a ConfigMap's."""
    decode = base64.b64decode if source["kind"] == "Secret" else str.encode
    return {name: decode(text) for name, text in source["data"].items()}


class Kubelet(contextlib.ExitStack):
    """Its node's file system is under `host`. All pods share one network, which only they have."""

    def __init__(self, folder, machine, objects):
        super().__init__()
        self.host = folder / "host"
        self._folder, self._machine, self._objects = folder, machine, objects
        (self.host / "var/log/pods").mkdir(parents=True)
        # Copies, where another user can reach them.
        self._driver = shutil.copytree(
            machine.package.root / "lib/gpukeeper/sim", folder / "driver"
        )
        self._bwrap = folder / "runtime/bin/bwrap"
        self._bwrap.parent.mkdir(parents=True)
        shutil.copy(tool("image", "bwrap"), self._bwrap)
        (folder / "runtime/lib").mkdir()
        shutil.copy(tool("image", "bwrap").parents[1] / "lib/libcap.so.2", folder / "runtime/lib")
        for path in (machine.folder, machine.folder / "node.state"):
            path.chmod(0o777)

        sandbox = [self._bwrap, "--unshare-user", "--uid", "0", "--gid", "0", "--unshare-net"]
        pause = subprocess.Popen(
            [*sandbox, "--dev-bind", "/", "/", "sh", "-c", "echo $$ && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        pid = int(self.enter_context(pause).stdout.readline())
        self.in_network = [
            "nsenter",
            f"--target={pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]

    def _source(self, volume):
        if host_path := volume.get("hostPath"):
            path = self.host / host_path["path"].lstrip("/")
            if host_path["type"] == "DirectoryOrCreate":
                path.mkdir(parents=True, exist_ok=True)
            return path
        if secret := volume.get("secret"):
            source = self._objects["Secret", secret["secretName"]]
        else:
            source = self._objects["ConfigMap", volume["configMap"]["name"]]
        return project(self._folder / "volumes" / volume["name"], files_of(source))

    def _isolation(self, pod, container):
        security = pod["securityContext"] | container["securityContext"]
        assert security["capabilities"]["drop"] == ["ALL"]
        added = security["capabilities"].get("add", [])
        words = [self._bwrap, "--die-with-parent", "--unshare-ipc", "--unshare-uts"]
        words += [] if pod.get("hostPID") else ["--unshare-pid"]
        user = str(security["runAsUser"])
        if user == "0":
            kept = [word for name in added for word in ("--cap-add", f"CAP_{name}")]
            return [*self.in_network, *words, "--cap-drop", "ALL", *kept]
        # Only root can really become another user.
        become = ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]
        return [*(become if os.getuid() == 0 else []), *words, "--unshare-user", "--uid", user]

    def command(self, pod, container, image):
        """What runs the container. `pod` is a pod's spec."""
        words = [*self._isolation(pod, container), "--bind", image.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/", "--clearenv"]
        variables = dict(entry.split("=", 1) for entry in image.config["Env"])
        for variable in container.get("env", []):
            field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[variable["name"]] = {None: variable.get("value"), "spec.nodeName": "node-1"}[
                field
            ]

        mounts = []
        for folder in ("proc", "dev"):
            make_mount_point(image.root / folder, True)
        limits = container["resources"].get("limits", {})
        if "NVIDIA_VISIBLE_DEVICES" in variables or "nvidia.com/gpu" in limits:
            for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
                mounts.append(
                    (self._driver / library, f"/usr/lib/x86_64-linux-gnu/{library}", True)
                )
            mounts.append((self._machine.folder, "/gpus", False))
            variables["GPUKEEPER_SIM_DIR"] = "/gpus"
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            source = self._source(volumes[mount["name"]])
            mounts.append((source, mount["mountPath"], mount.get("readOnly")))
        for source, target, read_only in mounts:
            make_mount_point(image.root / target.lstrip("/"), Path(source).is_dir())
            words += ["--ro-bind" if read_only else "--bind", source, target]

        if container["securityContext"].get("readOnlyRootFilesystem"):
            words += ["--remount-ro", "/"]
        words += [word for name, value in variables.items() for word in ("--setenv", name, value)]
        return [
            *words,
            *container.get("command", image.config["Entrypoint"]),
            *container.get("args", []),
        ]

    def initialize(self, pod, image):
        return "".join(output_of(self.command(pod, each, image)) for each in pod["initContainers"])


def make_mount_point(path, is_folder):
    (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch()
