"""Finding the daemon, by the command line's rules."""

import contextlib
import os
import re
import socket

from gpukeeper.errors import InvalidArgument

_DEFAULT_PORT = 9470
SOCKET_SCHEME = "unix://"


def read_variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _answers(path: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        # Anyone can make a folder in /tmp.
        if os.stat(path).st_uid in (0, os.geteuid()):
            probe.setblocking(False)
            # A full backlog is a busy daemon, not a missing one.
            with contextlib.suppress(BlockingIOError):
                probe.connect(path)
            return True
    return False


def default_address() -> str:
    if chosen := read_variable("GPUKEEPER_SERVER"):
        return chosen
    if folder := read_variable("GPUKEEPER_RUNTIME_DIR"):
        admins = f"{folder}/api.sock"
        is_shut_out = os.path.exists(admins) and not os.access(admins, os.W_OK)
        return f"{folder}/user.sock" if is_shut_out else admins
    sockets = [
        f"/tmp/gpukeeper-{os.getuid()}/api.sock",
        "/run/gpukeeper/api.sock",
        "/run/gpukeeper/user.sock",
    ]
    return next(filter(_answers, sockets), f"127.0.0.1:{_DEFAULT_PORT}")


def canonical_address(address: str | os.PathLike[str]) -> str:
    """Either unix:///PATH or HOST:PORT."""
    text = os.fspath(address).strip()
    if text.startswith("unix:") or text.endswith(".sock") or ("/" in text and "://" not in text):
        return SOCKET_SCHEME + os.path.abspath(re.sub("^unix:(//)?", "", text))
    found = re.fullmatch(r"(\[[^]]+\]|(?!\d+(?::|$))[^\s:/,]+)(?::(\d{1,5}))?", text)
    if not found or not 0 < int(found[2] or _DEFAULT_PORT) < 65536:
        raise InvalidArgument(
            f"The address {text!r} must be HOST:PORT, HOST, [IPV6]:PORT or a socket's path."
        )
    return f"{found[1]}:{found[2] or _DEFAULT_PORT}"
