"""What each client certificate may do."""

import ssl

import grpc
import pytest
from cryptography.hazmat.primitives import serialization

from support import wait_until
from support.api import ApiError, refused
from support.certificates import HOUR, Certificate, project
from support.cli import Cli
from support.machine import output_of
from support.secure import POLICY
from support.tools import tool

ROLES = ["viewer", "user", "scheduler", "admin"]


def least_role(method):
    """From the docs, not from the daemon's table."""
    name = method.rpartition("/")[2]
    if method.startswith("grpc.") or name.startswith(("Get", "List", "Watch")):
        return "viewer"
    if "Lease" in name or name in (
        "ReclaimMemory",
        "SuspendProcess",
        "ResumeProcess",
        "CancelWait",
    ):
        return "user"
    return "scheduler" if name in ("TrimPool", "BlockSuspensions") else "admin"


@pytest.fixture
def methods(secure, package):
    """All that reflection lists."""
    folder = project(secure.folder / "grpcurl", secure.files("viewer.test"))
    grpcurl = [tool("grpcurl", "grpcurl"), "-authority=gpukeeper", "-cacert=ca.crt"]
    grpcurl += ["-cert=tls.crt", "-key=tls.key", secure.daemon.tls_address, "list"]
    found = [
        "/".join(method.rsplit(".", 1))
        for service in output_of(grpcurl, cwd=folder).split()
        for method in output_of([*grpcurl, service], cwd=folder).split()
    ]
    assert {method.rpartition("/")[2] for method in found} > package.methods.keys()
    return found


def attempt(api, method):
    """Sends an empty request. The result is answered, denied or unreachable."""
    call = api.channel.stream_stream(f"/{method}")(iter([b""]), timeout=20)
    try:
        next(call, None)
    except grpc.RpcError as failure:
        error = ApiError(api.package, failure)
        if error.code == "PERMISSION_DENIED":
            return "denied"
        if error.code == "UNAVAILABLE" and not error.reason:
            return "unreachable"
        assert error.reason or "Reflection" in method, (method, error)
    call.cancel()
    return "answered"


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_just_what_it_should(secure, methods, role):
    api = secure.api(f"{role}.test")
    expected = {
        method: "answered" if ROLES.index(role) >= ROLES.index(least_role(method)) else "denied"
        for method in methods
    }
    assert {method: attempt(api, method) for method in methods} == expected
    denials = [line["method"] for line in secure.daemon.audit() if line["audit"] == "denial"]
    assert [f"gpukeeper.v1.{method}" for method in denials] == [
        method for method in methods if expected[method] == "denied"
    ]


def outsiders(secure):
    """The arguments for certificates that are not to be believed."""
    return {
        "expired": {"start": -2 * HOUR, "end": -HOUR},
        "not yet valid": {"start": HOUR, "end": 2 * HOUR},
        "another authority's": {"issuer": Certificate()},
        "self-signed": {"issuer": None},
        "signed by a client": {"issuer": Certificate("viewer.test", issuer=secure.authority)},
    }


def test_no_certificate_an_expired_one_or_a_strangers_gets_nothing(secure, methods, package):
    clients = {kind: secure.api("admin.test", **how) for kind, how in outsiders(secure).items()}
    clients["none"] = secure.api()
    clients["plaintext"] = type(clients["none"])(package, secure.daemon.tls_address)
    assert attempt(secure.api("admin.test"), methods[0]) == "answered"
    for kind, api in clients.items():
        assert {attempt(api, method) for method in methods} == {"unreachable"}, kind


def test_a_name_outside_the_policy_gets_nothing(secure, methods):
    unknown = [secure.api("other.test"), secure.api("gpukeeper")]
    for api in [*unknown, secure.api(common_name="admin.test")]:
        assert {attempt(api, method) for method in methods} == {"denied"}
    assert len(secure.daemon.audit()) == 3 * len(methods)
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED", saying="other.test has none"):
        unknown[0].GetNode()


def test_uri_names_and_wildcards_are_matched(secure):
    secure.set_policy("admin spiffe://corp/ns/ops/*\nviewer *.dash.test\n")
    secure.api("x.dash.test", "spiffe://corp/ns/ops/sa/ann").CordonDevice(
        name="devices/0", reason="r"
    )
    (event,) = secure.api("y.dash.test").events("CHANGE")
    caller = event.change.caller
    assert (caller.identity, caller.role) == ("spiffe://corp/ns/ops/sa/ann", "admin")
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
        secure.api("spiffe://corp/ns/dev/sa/bob").GetNode()


def test_probes_need_no_certificate_and_metrics_a_viewers(secure):
    http = secure.daemon.http
    wait_until(lambda: http("/readyz", tls=secure.https()) == (200, "ok\n"))
    assert http("/healthz", tls=secure.https()) == (200, "ok\n")
    assert http("/metrics", tls=secure.https("viewer.test"))[0] == 200
    for context in (secure.https(), secure.https("other.test")):
        status, text = http("/metrics", tls=context)
        assert (status, "viewer role" in text) == (403, True)
    assert [line["identity"] for line in secure.daemon.audit()] == ["", "other.test"]
    for how in outsiders(secure).values():
        with pytest.raises((ssl.SSLError, ConnectionError)):
            http("/metrics", tls=secure.https("viewer.test", **how))


def test_an_intermediate_in_ca_crt_is_an_authority_on_both_ports(secure):
    intermediate = Certificate(issuer=secure.authority)
    secure.set_tls(secure.server.files(intermediate))
    assert secure.api("viewer.test", issuer=intermediate).GetNode().device_count == 3
    assert (
        secure.daemon.http("/metrics", tls=secure.https("viewer.test", issuer=intermediate))[0]
        == 200
    )
    with pytest.raises((ssl.SSLError, ConnectionError)):
        secure.daemon.http("/metrics", tls=secure.https("viewer.test"))
    wait_until(lambda: "does not verify against ca.crt" in secure.daemon.log())


def test_the_insecure_flags_each_open_one_port(start_secure):
    plain_pages = start_secure("--insecure_plaintext_http").daemon
    assert plain_pages.http("/metrics")[0] == 200
    assert plain_pages.tls_address
    plain_api = start_secure("--insecure_plaintext_grpc")
    assert plain_api.daemon.viewer.GetNode().device_count == 3
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
        plain_api.daemon.viewer.TrimPool()
    assert plain_api.daemon.http("/metrics", tls=plain_api.https())[0] == 403


def test_a_name_taken_out_of_the_policy_loses_its_connection_and_streams(secure):
    revoked, kept = secure.api("viewer.test"), secure.api("admin.test")
    with (
        revoked.WatchEvents(kinds=["CHANGE"]) as ended,
        kept.WatchEvents(kinds=["CHANGE"]) as alive,
    ):
        secure.set_policy("admin admin.test")
        kept.CordonDevice(name="devices/0", reason="r")
        assert alive.until(lambda message: message.events)
        with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
            ended.next()
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
        revoked.GetNode()


@pytest.mark.parametrize(
    ("text", "saying"),
    [("admin viewer.test\nboss b.test", "Line 2: 'boss'"), ("", "no rule"), (None, "No such file")],
)
def test_a_bad_edit_keeps_the_old_policy_and_says_why(secure, text, saying):
    if text is None:
        secure.edit(secure.policy.unlink, saying)
    else:
        secure.set_policy(text, saying)
    viewer, tls = secure.api("viewer.test"), secure.https("viewer.test")
    assert viewer.GetNode().device_count == 3
    with refused("PERMISSION_DENIED", "ROLE_REQUIRED"):
        viewer.CordonDevice(name="devices/0")
    assert secure.daemon.metric("config_rejected", tls, config="policy") == [1]
    secure.set_policy(POLICY, "Back to the policy")
    assert secure.daemon.metric("config_rejected", tls) == [0, 0]


def test_the_cli_takes_a_folder_by_flag_or_variable(secure, package, tmp_path, monkeypatch):
    folder = project(tmp_path / "viewer", secure.files("viewer.test"))
    cli = Cli(package, secure.daemon.tls_address, tmp_path)
    assert "10 GiB" in cli("memory --tls-dir viewer")
    assert "10 GiB" in cli(
        "memory --tls-ca viewer/ca.crt --tls-cert viewer/tls.crt --tls-key viewer/tls.key"
    )
    assert "viewer.test has viewer" in cli.run("driver attach --tls-dir viewer").stderr.decode()
    assert "the name x" in cli.run("memory --tls-dir viewer --tls-server-name x").stderr.decode()
    assert "needs TLS" in cli.run("memory").stderr.decode()
    assert "nowhere/tls.crt" in cli.fails("memory --tls-dir nowhere", 2)
    monkeypatch.setenv("GPUKEEPER_TLS_DIR", str(folder))
    for address in (secure.daemon.tls_address, secure.daemon.socket):
        assert "10 GiB" in Cli(package, str(address), tmp_path)("memory")


def test_the_cli_refuses_a_server_that_has_only_a_clients_certificate(secure, package, tmp_path):
    project(tmp_path / "viewer", secure.files("viewer.test"))
    secure.set_tls(secure.files("admin.test"))
    assert "Clients expect the name gpukeeper" in secure.daemon.log()
    done = Cli(package, secure.daemon.tls_address, tmp_path).run("memory --tls-dir viewer")
    assert "Cannot connect" in done.stderr.decode()


def test_the_cli_says_what_is_wrong_with_its_own_certificate(secure, package, tmp_path):
    cli = Cli(package, secure.daemon.tls_address, tmp_path)
    project(tmp_path / "old", secure.files("viewer.test", end=-60))
    project(tmp_path / "mixed", secure.files("viewer.test") | {"tls.key": Certificate().key})
    assert "has expired" in cli.fails("node --tls-dir old", 3)
    assert "not that of your certificate" in cli.fails("node --tls-dir mixed", 3)
    assert "no client certificate" in cli.fails("node --tls-ca old/ca.crt", 3)


def test_the_cli_names_a_keys_password_and_an_empty_authority(secure, package, tmp_path):
    cli, files = Cli(package, secure.daemon.tls_address, tmp_path), secure.files("viewer.test")
    locked = serialization.load_pem_private_key(files["tls.key"], None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    project(tmp_path / "locked", files | {"tls.key": locked})
    project(tmp_path / "empty", files | {"ca.crt": b""})
    for flags in (
        "--tls-dir locked",
        "--tls-ca locked/ca.crt --tls-cert locked/tls.crt --tls-key locked/tls.key",
    ):
        assert "key has a password" in cli.fails(f"node {flags}", 2)
    assert "ca.crt holds no certificate" in cli.fails("node --tls-dir empty", 2)
