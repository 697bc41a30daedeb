"""Who a peer is. A certificate says so in one URI among its alternative names."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_text
from fleetgate.rpc.revocation import REVOKED, Revoked, key_digest, read_lists, revoked_by
from fleetgate.scenarios.streams import MAX_SLOTS

Role = Literal["aggregator", "evaluator", "client", "operator", "monitor", "store", "coordinator", "peer"]
ROLES: tuple[Role, ...] = get_args(Role)
WITH_IDS = ("client", "peer")
DIALLED = ("aggregator", "evaluator", "store", "coordinator", "peer")
CERTIFICATE, KEY, AUTHORITY = "tls.crt", "tls.key", "ca.crt"
# Apart from ca.crt, since whatever dials a server believes all of that: gRPC, the stores' clients and Prometheus.
LIMITED = "limited.json"
# Every service's certificate has this host name, so that Prometheus can scrape it at any address.
METRICS_HOST = "fleetgate-metrics"
_URN = "urn:fleetgate:"
_MAX_PEM_BYTES = 2**20


def parse_ids(text: str) -> frozenset[int]:
    ids: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?\s*", part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not first <= last < MAX_SLOTS:
            raise InputError(f"{text!r:.80} is no list of client ids from 0 to {MAX_SLOTS - 1}, such as 0-3,7")
        ids.update(range(first, last + 1))
    return frozenset(ids)


def format_ids(ids: Iterable[int]) -> str:
    spans = ([id_ for _, id_ in span] for _, span in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


class Identity(NamedTuple):
    role: Role
    client_ids: frozenset[int] = frozenset()

    @property
    def uri(self) -> str:
        return _URN + self.role + (f":{format_ids(self.client_ids)}" if self.client_ids else "")

    def __str__(self) -> str:
        return f"{self.role} {format_ids(self.client_ids)}".strip()


def _alternative_names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    try:
        return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return x509.SubjectAlternativeName([])


def hosts_of(certificate: x509.Certificate) -> list[str]:
    names = _alternative_names(certificate)
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def name_of(certificate: x509.Certificate) -> str:
    return certificate.subject.rfc4514_string()[:200]


def identity_of(certificate: x509.Certificate) -> Identity:
    uris = _alternative_names(certificate).get_values_for_type(x509.UniformResourceIdentifier)
    claims = [uri.removeprefix(_URN) for uri in uris if uri.startswith(_URN)]
    role, _, ids = claims[0].partition(":") if len(claims) == 1 else ("", "", "")
    if role not in ROLES or (role in WITH_IDS) != bool(ids):
        raise InputError(
            f"the certificate of {name_of(certificate)} needs exactly one alternative name "
            f"such as {_URN}operator or {_URN}client:0-3"
        )
    # OpenSSL's command line takes a comma for the end of the name.
    return Identity(role, parse_ids(ids.replace("+", ",")) if ids else frozenset())


def read_certificates(path: Path) -> list[x509.Certificate]:
    text = read_text(path, "certificate", _MAX_PEM_BYTES)
    try:
        return x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM form") from None


def read_key(path: Path, certificate: x509.Certificate) -> PrivateKeyTypes:
    text = read_text(path, "key", _MAX_PEM_BYTES)
    try:
        key = serialization.load_pem_private_key(text.encode(), None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise InputError(f"{path} holds no private key in PEM form without a passphrase") from None
    if key.public_key() != certificate.public_key():
        raise InputError(f"{path} is not the key of the certificate beside it")
    return key


def certificates_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def key_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def issued_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def why_invalid(certificate: x509.Certificate) -> str | None:
    """Why the certificate is not valid now, if it is not."""
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
    if now < certificate.not_valid_before_utc:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC; check the clock"
    return None


class Limited(NamedTuple):
    """An authority that vouches only for callers, with these roles and at most these ids."""

    certificate: x509.Certificate
    grants: tuple[Identity, ...]

    def permits(self, identity: Identity) -> bool:
        return any(identity.role == role and identity.client_ids <= client_ids for role, client_ids in self.grants)

    def __str__(self) -> str:
        return f"{name_of(self.certificate)} is trusted only for {' and '.join(map(str, self.grants))}"


def read_limited(folder: Path) -> tuple[Limited, ...]:
    if not (path := folder / LIMITED).exists():
        return ()
    text = read_text(path, "file of limited authorities", _MAX_PEM_BYTES)
    try:
        return tuple(
            Limited(
                x509.load_pem_x509_certificate(entry["certificate"].encode()),
                tuple(Identity(role, parse_ids(ids) if ids else frozenset()) for role, ids in entry["grants"].items()),
            )
            for entry in json.loads(text)["authorities"]
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged; remove it, and run `fleetgate certs trust` again") from None


def limited_json(limited: Iterable[Limited]) -> bytes:
    entries = [
        {
            "grants": {role: format_ids(client_ids) for role, client_ids in grants},
            "certificate": certificates_pem([certificate]).decode(),
        }
        for certificate, grants in limited
    ]
    return json.dumps({"format_version": 1, "authorities": entries}, indent=2).encode()


def unlimited(authorities: Iterable[x509.Certificate], limited: Sequence[Limited]) -> list[x509.Certificate]:
    """Limits hold for a key, so no other certificate of the same authority escapes them."""
    keys = {key_digest(each.certificate) for each in limited}
    return [authority for authority in dict.fromkeys(authorities) if key_digest(authority) not in keys]


def read_authorities(folder: Path) -> tuple[list[x509.Certificate], tuple[Limited, ...]]:
    limited = read_limited(folder)
    if not (authorities := unlimited(read_certificates(folder / AUTHORITY), limited)):
        raise InputError(f"{folder / LIMITED} limits every authority in {AUTHORITY}; one must be without limits")
    return authorities, limited


class Credentials(NamedTuple):
    """A folder with tls.crt, tls.key and ca.crt, and perhaps limited.json and ca.crl."""

    identity: Identity
    chain: list[x509.Certificate]  # its own first
    key: PrivateKeyTypes
    authorities: list[x509.Certificate]  # those without limits
    limited: tuple[Limited, ...]
    revoked: Revoked

    @property
    def all_authorities(self) -> tuple[x509.Certificate, ...]:
        return (*self.authorities, *(each.certificate for each in self.limited))


def read_own(folder: Path) -> tuple[Identity, list[x509.Certificate], PrivateKeyTypes]:
    chain = read_certificates(folder / CERTIFICATE)
    key = read_key(folder / KEY, chain[0])
    return identity_of(chain[0]), chain, key


def read_credentials(folder: Path) -> Credentials:
    own, (authorities, limited) = read_own(folder), read_authorities(folder)
    return Credentials(*own, authorities, limited, revoked_by(read_lists(folder / REVOKED, authorities)))
