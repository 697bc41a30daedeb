"""Revoked certificates and limited authorities, over real gRPC and TLS on loopback."""

import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from fleetgate.core.errors import InputError
from fleetgate.core.files import write_atomic
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.rpc import limits
from fleetgate.rpc.authority import host_name
from fleetgate.rpc.channels import Peer, check_health, serving
from fleetgate.rpc.endpoints import serving_metrics
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.identity import METRICS_HOST, certificates_pem, key_pem, read_credentials
from fleetgate.rpc.security import Security
from fleetgate.rpc.trust import trusted_identity
from support.servers import free_port, tool
from support.services import Pki


class Made(NamedTuple):
    """As another tool would make it."""

    chain: list  # its own first, up to the root
    key: ec.EllipticCurvePrivateKey

    def folder(self, path, pki):
        write_atomic(path / "tls.crt", certificates_pem(self.chain[:-1]), durable=False)
        write_atomic(path / "tls.key", key_pem(self.key), durable=False)
        shutil.copy(pki.folder / "ca/ca.crt", path)
        return path


def make(name, issuer=None, *, ca=False, below=None, days=1, key=None):
    """A name that is no authority's is the identity."""
    key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    above = issuer.chain if issuer else []
    draft = x509.CertificateBuilder(
        above[0].subject if above else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(2),
        now + timedelta(days),
    ).add_extension(x509.BasicConstraints(ca, below), critical=True)
    if not ca:
        names = [x509.UniformResourceIdentifier(f"urn:fleetgate:{name}"), host_name("127.0.0.1")]
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return Made([draft.sign(issuer.key if issuer else key, hashes.SHA256()), *above], key)


def trust(folder, authority, roles=("client",), ids=range(8, 16)):
    (path := folder.parent / "theirs.crt").write_bytes(certificates_pem(authority.chain[:1]))
    for file, data in limits.trusting(folder, limits.limit(path, roles, frozenset(ids))).items():
        write_atomic(file, data, durable=False)


def revoke(pki, certificate):
    pki.authority.revoke([certificate])
    shutil.copy(pki.folder / "ca/ca.crl", pki.issue("aggregator"))


def certificate_in(folder):
    return read_credentials(folder).chain[0]


@contextmanager
def server(security, admitted=lambda: None):
    """A call names the role that it needs, and is told who made it."""
    guard = Guard(security)

    def who(role, context):
        with guard.admit(context, role.decode()) as caller:
            return str(caller.identity).encode()

    def upload(parts, context):
        with guard.admit(context, "client") as caller:
            admitted()
            caller.speaks_for([int(part) for part in parts])
            return b""

    methods = {"who": grpc.unary_unary_rpc_method_handler(who), "upload": grpc.stream_unary_rpc_method_handler(upload)}
    handlers = [grpc.method_handlers_generic_handler("test", methods)]
    with serving("127.0.0.1:0", lambda served: served.add_generic_rpc_handlers(handlers), 2, security) as address:
        yield address


def ask(peer, role="client"):
    return peer.call(
        lambda channel: channel.unary_unary("/test/who"), lambda who: who(role.encode(), 10), "it"
    ).decode()


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path)


@pytest.fixture
def dial(pki):
    with server(pki.security("aggregator")) as address:
        yield lambda folder: Peer(address, Security(folder))


def test_a_revoked_site_is_refused_on_its_open_connection_until_it_has_a_new_key(pki, dial):
    folder = pki.issue("client", "0")
    site, other = dial(folder), dial(pki.issue("client", "1"))
    assert ask(site) == "client 0"
    channel = site.channel()
    revoke(pki, certificate_in(folder))
    for call in (ask, check_health):
        with pytest.raises(PeerAwayError, match="the certificate for client 0 is revoked"):
            call(site)
    assert (site.channel(), ask(other)) == (channel, "client 1")
    pki.authority.issue(folder, read_credentials(folder).identity)
    assert ask(site) == "client 0"


def test_an_upload_that_was_held_open_since_before_the_revocation_is_refused(pki):
    admitted, folder = threading.Event(), pki.issue("client", "0")

    def parts():
        admitted.wait(10)
        revoke(pki, certificate_in(folder))
        yield b"0"

    with server(pki.security("aggregator"), admitted.set) as address, pytest.raises(grpc.RpcError, match="is revoked"):
        Peer(address, Security(folder)).channel().stream_unary("/test/upload")(parts(), 10)


def test_renewals_are_revoked_too_even_without_a_record(pki):
    folder = pki.issue("client", "0")
    earlier, middle, later = certificate_in(folder), pki.authority.renew(folder), pki.authority.renew(folder)
    shutil.rmtree(pki.folder / "ca/issued")
    revoke(pki, middle)
    for certificate in (earlier, later):
        with pytest.raises(InputError, match="is revoked"):
            trusted_identity([certificate], read_credentials(pki.issue("aggregator")))


def test_openssl_reads_the_list(pki):
    folder = pki.issue("client", "0")
    revoke(pki, certificate_in(folder))
    command = [tool("openssl"), "verify", "-crl_check", "-CAfile", "ca/ca.crt", "-CRLfile", "ca/ca.crl"]
    done = subprocess.run([*command, "aggregator/tls.crt", "client0/tls.crt"], cwd=pki.folder, capture_output=True)
    assert (done.stdout, b"certificate revoked" in done.stderr) == (b"aggregator/tls.crt: OK\n", True)


@pytest.mark.parametrize("fault", ["stale", "gone", "empty", "cut short", "another authority's"])
def test_a_bad_list_unrevokes_nothing_and_holds_up_no_renewal(pki, caplog, fault):
    site, folder, other = certificate_in(pki.issue("client", "0")), pki.issue("aggregator"), Pki(pki.folder / "other")
    pki.authority.revoke([])
    other.authority.revoke([])
    stale, path = (pki.folder / "ca/ca.crl").read_bytes(), folder / "ca.crl"
    revoke(pki, site)
    security, renewed = Security(folder), pki.authority.renew(folder)
    foreign = (other.folder / "ca/ca.crl").read_bytes()
    path.write_bytes({"stale": stale, "cut short": stale + stale[:-40], "another authority's": foreign}.get(fault, b""))
    if fault == "gone":
        path.unlink()
    with pytest.raises(InputError, match="is revoked"):
        trusted_identity([site], security.credentials())
    assert security.credentials().chain == [renewed]
    assert "keeping the revocations in use" in caplog.text
    if fault not in ("stale", "gone"):
        with pytest.raises(InputError, match=r"ca\.crl is damaged"):
            Security(folder)


def test_a_damaged_certificate_holds_up_no_revocation(pki, dial):
    (pki.issue("aggregator") / "tls.crt").write_text("half")
    revoke(pki, certificate_in(pki.issue("client", "0")))
    with pytest.raises(PeerAwayError, match="is revoked"):
        ask(dial(pki.issue("client", "0")))


@pytest.mark.parametrize("trusted", ["root", "intermediate"])
def test_a_limited_authority_vouches_only_within_its_limits(pki, dial, trusted):
    def holder(name):
        return dial(make(name, intermediate).folder(pki.folder / f"their {name}", pki))

    intermediate = make("intermediate", root := make("root", ca=True), ca=True)
    trust(pki.issue("aggregator"), root if trusted == "root" else intermediate)
    site = holder("client:8-9")
    assert (ask(site), ask(dial(pki.issue("operator")), "operator")) == ("client 8-9", "operator")
    for name in ("client:7-8", "operator"):
        with pytest.raises(InputError, match=f"its authority CN={trusted} is trusted only for client 8-15"):
            ask(holder(name), name.partition(":")[0])
    revoke(pki, intermediate.chain[0])
    with pytest.raises(PeerAwayError, match="CN=intermediate behind the certificate for client 8-9 is revoked"):
        ask(site)


def test_a_limited_authority_cannot_pose_as_a_server_even_from_ca_crt(pki):
    root, site = make("root", ca=True), pki.issue("client", "0")
    both = (site / "ca.crt").read_bytes() + certificates_pem(root.chain)
    (site / "ca.crt").write_bytes(both)
    with server(Security(make("aggregator", root).folder(pki.folder / "impostor", pki))) as address:
        peer = Peer(address, Security(site))
        assert ask(peer) == "client 0"
        trust(site, root)
        (site / "ca.crt").write_bytes(both)
        with pytest.raises(PeerAwayError, match="TLS failed"):
            ask(peer)


def test_an_authority_under_one_without_limits_cannot_be_limited(pki):
    root, folder = make("root", ca=True), pki.issue("aggregator")
    (folder / "ca.crt").write_bytes((folder / "ca.crt").read_bytes() + certificates_pem(root.chain))
    with pytest.raises(InputError, match="could still pose as a server"):
        trust(folder, make("intermediate", root, ca=True))


def test_the_metrics_port_applies_revocations_and_limits(pki):
    def answer(folder):
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname=METRICS_HOST) as link:
            link.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            return link.makefile().read()

    port, department = free_port(), make("department", make("root", ca=True), ca=True)
    team = make("team", department, ca=True)
    trust(pki.issue("aggregator"), department, ["monitor"], [])
    with serving_metrics(f"127.0.0.1:{port}", "aggregator", pki.security("aggregator"), []):
        assert "build_info" in answer(make("monitor", team).folder(pki.folder / "a", pki))
        assert "trusted only for monitor" in answer(make("operator", team).folder(pki.folder / "b", pki))
        assert "build_info" in answer(pki.issue("monitor"))
        revoke(pki, certificate_in(pki.issue("monitor")))
        refusal = answer(pki.issue("monitor"))
    assert (refusal.split()[1], refusal.splitlines()[-1]) == ("403", "the certificate for monitor is revoked")


def test_a_chain_outside_tls_needs_real_authorities_in_date(pki):
    root, folder = make("root", ca=True, below=1), pki.issue("aggregator")
    trust(folder, root)
    good, held = make("good", root, ca=True), read_credentials(folder)
    leaf, lapsed = make("client:8", good), make("good", root, ca=True, days=-1, key=good.key)
    assert trusted_identity([leaf.chain[0], lapsed.chain[0], *good.chain], held) == ("client", {8})
    for chain, cause in [
        ([], "needs 1 to 10"),
        (leaf.chain[:1], "not from a trusted authority"),
        (make("client:8", make("root", ca=True)).chain, "not from a trusted authority"),
        (make("client:9", make("client:8", root)).chain, "CN=client:8 may not issue"),
        (make("client:8", make("deeper", good, ca=True)).chain, "CN=root may not issue"),
        (make("client:8", lapsed).chain, "the authority CN=good behind .* expired"),
        (make("client:8", good, days=-1).chain, "^the certificate for client 8 expired"),
        (make("nobody", good).chain, "needs exactly one alternative name"),
        ([make("operator", root).chain[0], *held.authorities], "trusted only for client 8-15"),
    ]:
        with pytest.raises(InputError, match=cause):
            trusted_identity(chain, held)


def test_revoking_anothers_certificate_does_not_revoke_ours_with_the_same_key(pki):
    copy = make("client:8", make("root", ca=True), key=read_credentials(pki.issue("aggregator")).key)
    with pytest.raises(InputError, match="has the key of one of this authority's"):
        pki.authority.revoke(copy.chain[:1])
