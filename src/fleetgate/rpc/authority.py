"""A small certificate authority: a folder with ca.crt and ca.key, a copy of all that it issued, and its ca.crl."""

import ipaddress
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fleetgate.core.errors import InputError
from fleetgate.core.files import exclusive, write_atomic
from fleetgate.rpc import identity as ids
from fleetgate.rpc import revocation
from fleetgate.rpc.identity import DIALLED, Identity
from fleetgate.rpc.revocation import REVOKED, key_digest

AUTHORITY_KEY = "ca.key"
DAYS = 365
_AUTHORITY_DAYS = 3650
_ISSUED = "issued"
_CLOCK_SKEW = timedelta(hours=1)
_LABEL = r"[A-Za-z0-9_]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?"

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if len(host) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", host):
            raise InputError(f"{host!r:.80} is no host name or IP address; give it without a scheme or port") from None
        return x509.DNSName(host.lower())


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])


def _draft(subject: x509.Name, key: Key, until: datetime, *, authority: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(True, False, False, False, False, authority, authority, False, False)
    return (
        x509.CertificateBuilder(subject_name=subject, public_key=key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usable(key: object, path: Path) -> Key:
    if not isinstance(key, Key):
        raise InputError(f"{path} must be an RSA or ECDSA key")
    return key


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._chain = ids.read_certificates(folder / ids.AUTHORITY)
        self.certificate = self._chain[0]
        self._key = _usable(ids.read_key(folder / AUTHORITY_KEY, self.certificate), folder / AUTHORITY_KEY)
        if lapse := ids.why_invalid(self.certificate):
            raise InputError(f"the authority in {folder} {lapse}")

    @classmethod
    def create(cls, folder: Path) -> Self:
        if (folder / ids.AUTHORITY).exists():
            raise InputError(f"{folder} already holds an authority; a new one would disown all that it issued")
        if (folder / AUTHORITY_KEY).exists():
            raise InputError(
                f"{folder} holds a {AUTHORITY_KEY} without its {ids.AUTHORITY}; restore that, or remove it"
            )
        key = ec.generate_private_key(ec.SECP256R1())
        name = _named(f"Fleetgate authority {x509.random_serial_number() % 16**8:08x}")
        draft = _draft(name, key, datetime.now(UTC) + timedelta(_AUTHORITY_DAYS), authority=True).issuer_name(name)
        write_atomic(folder / AUTHORITY_KEY, ids.key_pem(key), mode=0o600)
        write_atomic(folder / ids.AUTHORITY, ids.certificates_pem([draft.sign(key, hashes.SHA256())]))
        return cls(folder)

    def issue(
        self, folder: Path, identity: Identity, hosts: Sequence[str] = (), days: float = DAYS, key_mode: int = 0o600
    ) -> x509.Certificate:
        """Write a new key, its certificate and the authority's. `hosts` are the names by which peers dial it."""
        if (path := folder / ids.CERTIFICATE).exists() and not self.has_revoked(ids.read_certificates(path)[0]):
            raise InputError(f"{folder} already holds a certificate; renew it, revoke it, or choose another folder")
        if (identity.role in ids.WITH_IDS) != bool(identity.client_ids):
            raise InputError(
                "a client's certificate needs its client ids, a peer's its id, and no other role takes any"
            )
        if (identity.role in DIALLED) != bool(hosts):
            raise InputError(
                "an aggregator, evaluator, store, coordinator or peer needs its host names, and no other role takes any"
            )
        if identity.role not in ("operator", "monitor", "store"):
            hosts = [*hosts, ids.METRICS_HOST]
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(key, identity, hosts, days)
        trusted, limited = ids.read_authorities(folder) if (folder / ids.AUTHORITY).exists() else ([], ())
        # A new key from the same authority keeps whom the folder trusts.
        self._write_trust(folder, trusted if self.certificate in (*trusted, *dict(limited)) else [])
        if not (folder / ids.LIMITED).exists() and (ours := ids.read_limited(self.folder)):
            write_atomic(folder / ids.LIMITED, ids.limited_json(ours))
        write_atomic(folder / ids.KEY, ids.key_pem(key), mode=key_mode)
        return self._write(folder, certificate)

    def renew(self, folder: Path, days: float = DAYS) -> x509.Certificate:
        """The same key, rights and trust, for longer. So a running service never reads half of a renewal."""
        held = ids.read_credentials(folder)
        if not ids.issued_by(held.chain[0], self.certificate):
            raise InputError(f"the certificate in {folder} was not issued by this authority")
        if self.has_revoked(held.chain[0]) or revocation.is_revoked(held.chain[0], held.revoked):
            raise InputError(f"the certificate in {folder} is revoked; `fleetgate certs issue` gives it a new key")
        key = _usable(held.key, folder / ids.KEY)
        certificate = self._sign(key, held.identity, ids.hosts_of(held.chain[0]), days)
        self._write_trust(folder, held.authorities)
        self.record(held.chain[0])
        return self._write(folder, certificate)

    def record(self, certificate: x509.Certificate) -> None:
        """Keep a copy of one of ours, so that it can be revoked without its folder."""
        path = self.folder / _ISSUED / f"{certificate.serial_number:X}.crt"
        if ids.issued_by(certificate, self.certificate) and not path.exists():
            write_atomic(path, ids.certificates_pem([certificate]))

    def issued(self) -> list[x509.Certificate]:
        """The record, oldest first."""
        found = (ids.read_certificates(path)[0] for path in sorted((self.folder / _ISSUED).glob("*.crt")))
        return sorted(found, key=lambda certificate: certificate.not_valid_before_utc)

    def issued_to(self, wanted: Identity) -> list[x509.Certificate]:
        """Those in the record with this role, and with any of these ids."""
        if (wanted.role in ids.WITH_IDS) != bool(wanted.client_ids):
            raise InputError("the roles client and peer need --ids, and no other role takes any")
        found = [
            certificate
            for certificate in self.issued()
            if (held := ids.identity_of(certificate)).role == wanted.role
            and (held.client_ids & wanted.client_ids or not wanted.client_ids)
        ]
        if not found:
            raise InputError(f"{self.folder} has no record of a certificate for {wanted}; name its folder or file")
        return found

    def lists(self) -> revocation.Lists:
        return revocation.read_lists(self.folder / REVOKED, self._chain)

    def has_revoked(self, certificate: x509.Certificate) -> bool:
        return revocation.is_revoked(certificate, revocation.revoked_by(self.lists()))

    def revoke(
        self, certificates: Collection[x509.Certificate], serials: Collection[int] = ()
    ) -> list[x509.Certificate]:
        """Add to the list. Returns the certificates, which any authority may have issued, and their known renewals."""
        named = {key_digest(certificate): certificate for certificate in certificates}
        if key_digest(self.certificate) in named or any(ids.issued_by(self.certificate, each) for each in certificates):
            raise InputError("an authority cannot revoke itself or its issuer; replace it in every ca.crt instead")
        renewals = [certificate for certificate in self.issued() if key_digest(certificate) in named]
        covered, keys = list(dict.fromkeys([*renewals, *certificates])), {}
        for certificate in covered:
            digest = key_digest(certificate)
            if ids.issued_by(certificate, self.certificate):
                keys[certificate.serial_number] = digest
            elif digest in map(key_digest, renewals):  # anyone can put our aggregator's key in a certificate
                raise InputError(
                    f"{ids.name_of(certificate)} is from another authority, but has the key of one of this "
                    "authority's certificates; if you mean that one, name it"
                )
            else:  # its own serial number could also be one of ours
                keys[int.from_bytes(digest[:19])] = digest
        path = self.folder / REVOKED
        with exclusive(self.folder / ".lock", InputError(f"another command is writing {path}; try again")):
            earlier = [crl for crl in self.lists() if revocation.signed_by(crl, self.certificate)]
            draft = revocation.draft_list(self.certificate, earlier, keys, serials)
            crl = draft.add_extension(self._key_identifier(), critical=False).sign(self._key, hashes.SHA256())
            write_atomic(path, revocation.updated(path, [crl], self._chain))
        return covered

    def _sign(self, key: Key, identity: Identity, hosts: Sequence[str], days: float) -> x509.Certificate:
        until = min(datetime.now(UTC) + timedelta(days), self.certificate.not_valid_after_utc)
        names = [x509.UniformResourceIdentifier(identity.uri), *dict.fromkeys(map(host_name, hosts))]
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        return (
            _draft(_named(f"Fleetgate {identity}"), key, until, authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(self._key_identifier(), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        try:
            own = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        except x509.ExtensionNotFound:
            return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)

    def _write_trust(self, folder: Path, kept: Sequence[x509.Certificate]) -> None:
        trusted = ids.unlimited([*self._chain, *kept], ids.read_limited(folder))
        ours = [crl for crl in self.lists() if any(revocation.signed_by(crl, authority) for authority in trusted)]
        lists = revocation.updated(folder / REVOKED, ours, trusted)
        write_atomic(folder / ids.AUTHORITY, ids.certificates_pem(trusted))
        if lists:
            write_atomic(folder / REVOKED, lists)

    def _write(self, folder: Path, certificate: x509.Certificate) -> x509.Certificate:
        self.record(certificate)
        write_atomic(folder / ids.CERTIFICATE, ids.certificates_pem([certificate]))
        return certificate


@contextmanager
def temporary_certificates(identities: Sequence[Identity]) -> Iterator[list[Path]]:
    """A folder for each, for services on this machine, under an authority that lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="fleetgate-") as private:
        authority = Authority.create(Path(private, "ca"))
        folders = [Path(private, f"{identity.role}-{place}") for place, identity in enumerate(identities)]
        for folder, identity in zip(folders, identities, strict=True):
            authority.issue(folder, identity, ["127.0.0.1"] if identity.role in DIALLED else [])
        yield folders
