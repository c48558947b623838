"""The client that the extender and the DRA driver share, against a scripted API server."""

import contextlib
import http.server
import json
import queue
import ssl
import subprocess
import threading
import time
import urllib.parse

import pytest

from support.certificates import Certificate, project


class Call:
    """A request for nodes, which waits for its answer."""

    def __init__(self, path):
        self.time = time.monotonic()
        self.query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(path).query))
        self.answers = queue.Queue()

    def answer(self, *objects, status=200, headers=None):
        self.answers.put((status, headers or {}, "".join(json.dumps(x) + "\n" for x in objects)))

    def watches_from(self):
        """None for a list."""
        return self.query["resourceVersion"] if "watch" in self.query else None


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        call = Call(self.path)
        if self.path.startswith("/api/v1/nodes"):
            self.server.calls.put(call)
        else:
            call.answer(status=404)
        with contextlib.suppress(queue.Empty, OSError):
            status, headers, body = call.answers.get(timeout=30)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())


@pytest.fixture
def next_call(package, new_folder):
    """Starts the DRA driver, and gives a function that waits for its next request for nodes."""
    folder, authority = new_folder(), Certificate()
    files = Certificate("localhost", issuer=authority).files(authority) | {"token": b"secret"}
    account = project(folder / "account", files)
    (folder / "plugins_registry").mkdir()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(account / "tls.crt", account / "tls.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.calls = queue.Queue()
        threading.Thread(target=server.serve_forever).start()
        flags = {
            "node_name": "a",
            "server": folder / "api.sock",
            "kube_api": f"https://localhost:{server.server_port}",
            "kube_account_dir": account,
            "kubelet_dir": folder,
            "cdi_dir": folder,
        }
        with subprocess.Popen([package.dra, *(f"--{k}={v}" for k, v in flags.items())]) as driver:
            yield lambda: server.calls.get(timeout=30)
            driver.kill()
        server.shutdown()


def listing(version):
    return {"metadata": {"resourceVersion": version}, "items": []}


def event(kind, version):
    return {"type": kind, "object": {"metadata": {"name": "a", "resourceVersion": version}}}


def failure(code):
    return {"type": "ERROR", "object": {"code": code, "message": "scripted"}}


def test_a_watch_resumes_where_it_ended_and_lists_again_only_if_that_is_gone(next_call):
    script = [
        (None, [listing("5")], 200),
        ("5", [event("ADDED", "6"), event("MODIFIED", "7")], 200),
        ("7", [event("BOOKMARK", "9")], 200),
        ("9", [], 500),
        ("9", [event("DELETED", "10"), failure(500)], 200),
        ("10", [failure(410)], 200),
        (None, [listing("20")], 200),
        ("20", [], 200),
        ("20", [], 410),
        (None, [], 500),
    ]
    for version, objects, status in script:
        call = next_call()
        assert call.watches_from() == version
        call.answer(*objects, status=status)


@pytest.mark.parametrize("status", [429, 503])
def test_no_call_comes_before_retry_after_has_passed(next_call, status):
    next_call().answer(listing("5"))
    refused = next_call()
    refused.answer(status=status, headers={"Retry-After": "2"})
    again = next_call()
    assert again.time - refused.time >= 2
    assert again.watches_from() == "5"
